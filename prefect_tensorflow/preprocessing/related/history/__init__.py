"""Computes features and outcomes from a table in memory. Training and every entrance share it."""
