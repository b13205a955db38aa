"""Infers what a spec leaves open about its series: the frequency, the gaps, the seasons and the periods to hold out."""
