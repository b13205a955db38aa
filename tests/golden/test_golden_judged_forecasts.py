"""The scores of fixed forecasts, which depend on no trained model."""

import numpy as np
import recording
from judged_series import measurer_of, noise, results_of, table_of, windows_of


def test_the_scores_of_forecasts():
    judged = windows_of(table_of(noise(30)), backtests=3)
    own, current = (results_of(judged, np.full(judged.truth.shape, level)) for level in (10.1, 9.5))
    evidence = measurer_of(judged, own, current).evidence([])
    sides = {"model": evidence.scores.candidate, "change": evidence.scores.change, "naive": evidence.naive.current}
    results = {
        f"{side} {name}": [estimate.value, estimate.low, estimate.high]
        for side, estimates in sides.items()
        for name, estimate in estimates.items()
    }
    recording.check("evaluation-forecast-scores", ["objective forecast", "step evaluate"], results)
