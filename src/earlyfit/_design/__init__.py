"""The forms of the data matrix, behind one interface."""
