"""Judges forecasters: on the rolling windows of a test, after a refit, and on actual values that have come in since.

It gives the same `Evidence` as the measurement of tables does, so the decision and all that follows it are shared.
"""
