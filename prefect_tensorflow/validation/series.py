"""The heavy half of the data checks of a forecast, which has its series in memory."""

from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.new_periods import Change, NewPeriods
from prefect_tensorflow.validation.series_leakage import leaking_columns


class SeriesFindings(Record):
    """What the values of the series have shown."""

    leaking: list[str]
    changes: list[Change] | None
    """None unless the series could be compared with earlier ones."""


def examine(
    series: StoredSeries, earlier: StoredSeries | None, max_missing_rise: float, workspace: Workspace
) -> SeriesFindings:
    """Looks for leaks in the series, and compares the periods that the `earlier` ones lacked with the history."""
    table = series.load(workspace)
    new = NewPeriods.since(earlier, table, series.plan, workspace) if earlier else None
    changes = new.changes(max_missing_rise) if new else None
    return SeriesFindings(leaking=leaking_columns(table, series.plan), changes=changes)
