"""Time series for forecasts: their calendar, their rows, and the windows that are cut from them. No TensorFlow.

A *period* is one step of the calendar, and has a whole number. A *window* is one series as it was known at an *origin*,
which is the last period of its history. The periods after the origin are the forecast's *steps*.
"""
