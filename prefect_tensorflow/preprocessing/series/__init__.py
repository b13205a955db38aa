"""Turns the records of a forecast into series, and settles the plan by which a forecaster learns from them."""
