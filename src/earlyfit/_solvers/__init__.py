"""Solvers that reach a point of the path, or its limit, to a tolerance."""
