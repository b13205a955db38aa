"""Finds the columns with the largest effects on each prediction, for a few further predictions a row."""
