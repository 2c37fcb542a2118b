"""Losses, steppers and stopping rules, joined by one loop."""
