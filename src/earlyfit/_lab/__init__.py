"""Experiments that draw the theory. Each is a function of a seed and two sizes."""
