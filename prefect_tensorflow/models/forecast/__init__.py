"""The forecaster: a blend of statistical methods, global trees and a global network.

    rows ─ grid ─ contexts ─┬─ statistical ─┬─────────────┬─ blend ─ forecasts
                            └─ features ────┴─┬─ trees ───┤
                                              └─ network ─┘

All of it is TensorFlow operations, which training and the exported model both call. Each window is centred and scaled
by its own history, so the members see no level and no unit, and a growing series is not capped at its past.
"""
