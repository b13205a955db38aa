"""Scoring by the spec's `score`: its time, the files that it has scored, and the table or the files that it fills."""
