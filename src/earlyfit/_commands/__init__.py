"""The work behind ``earlyfit fit``, ``predict`` and ``evaluate``."""
