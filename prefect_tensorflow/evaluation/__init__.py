"""Judges data and models: checks, metrics, gates and the report."""
