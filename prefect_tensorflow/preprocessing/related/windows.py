"""Chooses how far back the features of a table of events look."""

import numpy as np

from prefect_tensorflow.preprocessing.related.events import DAY
from prefect_tensorflow.spec.durations import Duration, Times

_MOST_WINDOWS = 4
_ROUND_WINDOWS = ("1min", "10min", "1h", "3h", "24h", "7d", "28d", "91d", "365d", "3y", "10y")
_MONTHLY_WINDOWS = ("1mo", "3mo", "12mo", "3y", "10y")
_NUMBER_WINDOWS = tuple(f"{digit * 10.0**power:.3f}" for power in range(-3, 9) for digit in (1, 3))


def round_windows(times: Times, are_timestamps: bool) -> list[Duration]:
    """Returns the windows to choose from, for events at these times.

    Events that come once a month get whole months, since 28 days would hold the last one only in March.
    """
    if not are_timestamps:
        return list(map(Duration, _NUMBER_WINDOWS))
    days = np.unique(times // DAY).astype("datetime64[D]")
    is_monthly = len(days) > 1 and len(np.unique(days.astype("datetime64[M]"))) == len(days)
    return list(map(Duration, _MONTHLY_WINDOWS if is_monthly else _ROUND_WINDOWS))


def choose_windows(
    windows: list[Duration], since_latest: Times, since_first: Times, horizon: Duration | None
) -> list[Duration]:
    """Returns the windows that suit a table, the best first.

    `since_latest` and `since_first` are the times from the latest and the first event to each row that has any. A
    window must hold an event for a tenth of those rows, and less than all events for a quarter of them. Of such
    windows, those are best that are nearest to three times the horizon, or to three times the usual wait for an event
    if that is longer.
    """
    if not len(since_latest):
        return []
    shortest, longest = np.quantile(since_latest, 0.1), np.quantile(since_first, 0.75)
    usual_wait = float(np.median(since_latest))
    best = 3 * max(usual_wait, horizon.length if horizon else 0) or windows[0].length
    usable = [window for window in windows if shortest <= window.length <= longest]
    return sorted(usable, key=lambda window: abs(np.log(window.length / best)))[:_MOST_WINDOWS]
