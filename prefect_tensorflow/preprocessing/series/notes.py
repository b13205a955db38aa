"""What a run says about its series: what it has inferred, and which setting chooses otherwise."""

from collections.abc import Iterator

import numpy as np

from prefect_tensorflow.errors import share_in_words
from prefect_tensorflow.series.inference.frequencies import frequency_in_words
from prefect_tensorflow.series.inference.gaps import GapRule
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import NEVER, SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec import Spec


def notes_on_series(
    spec: Spec, table: SeriesTable, plan: SeriesPlan, hold_out: HoldOut, rule: GapRule
) -> Iterator[str]:
    """Yields a note on each thing that was inferred, and on the series and rows that are left out."""
    assert spec.forecast
    if not spec.forecast.frequency:
        yield f"A period is {frequency_in_words(plan.frequency)}. To choose otherwise, set forecast.frequency."
    if plan.frequency.is_within_days and not (plan.time.has_local_times or plan.time.timezone):
        yield (
            "Times are taken in UTC. If the series follow clocks with daylight saving, give their timezone in "
            "data.fields, or forecasts are an hour off for some days after each change."
        )
    if not spec.forecast.season:
        yield f"The series are taken to {_repeating(plan.seasons)}. To choose otherwise, set forecast.season."
    if rule.share and not spec.forecast.gaps:
        taken, other = ("zeros", "missing") if rule.gaps == "zero" else ("missing values", "zero")
        share = share_in_words(rule.share) if rule.share >= 0.001 else "Under 0.1%"
        yield (
            f"{share} of the periods have no row. They are taken for {taken}, since {rule.reason}. To choose "
            f"otherwise, set forecast.gaps: {other}."
        )
    yield from _on_hold_out(table, hold_out, plan.horizon, spec.evaluate.backtests)
    if empty := np.count_nonzero(table.last == NEVER):
        yield f"{empty:,} of the {table.count:,} series {'has' if empty == 1 else 'have'} no target to learn from."


def _repeating(seasons: list[int]) -> str:
    return f"repeat after {' and '.join(map(str, seasons))} periods" if seasons else "have no season"


def _on_hold_out(table: SeriesTable, hold_out: HoldOut, horizon: int, backtests: int) -> Iterator[str]:
    tested = f"The test is the last {_periods(hold_out.test)}"
    validated = f"validation the {_periods(hold_out.validation)} before"
    if hold_out.end is None:
        yield (
            f"{tested} of each series, and {validated}. The series end at different times, so one may be tested on "
            "a time that the model knows from others."
        )
    else:
        yield f"{tested}, and {validated}."
        if later := np.count_nonzero(table.last > hold_out.end):
            yield f"{later:,} of the {table.count:,} series go on after the others end. Those rows are in no split."
    if hold_out.test < horizon:
        yield f"The history is too short to test more than the first {hold_out.test} of the {horizon} steps."
    elif hold_out.test < backtests * horizon:
        yield f"The history is long enough for {hold_out.test // horizon} of the {backtests} backtests."


def _periods(count: int) -> str:
    return "period" if count == 1 else f"{count:,} periods"
