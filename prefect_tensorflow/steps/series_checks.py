"""The part of `validate` that is about a forecast: its known columns, and what has changed since the current model."""

import math

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.series.inference.frequencies import frequency_in_words
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.validation.checks import DataChecker
from prefect_tensorflow.validation.new_periods import Change
from prefect_tensorflow.validation.new_rows import is_read_alike, new_files
from prefect_tensorflow.validation.results import Remedy
from prefect_tensorflow.validation.series import SeriesFindings

_EXAMINE = ChildFunction("prefect_tensorflow.validation.series:examine", uses_tensorflow=False)
_GAPS_IN_WORDS = {"zero": "zeros", "missing": "missing values"}


def check_series(run: Run, checker: DataChecker, series: StoredSeries, current: Version | None) -> None:
    """Reports known columns that give the target away, and new periods that do not continue the history."""
    earlier = None
    if current and current.card.forecast:
        with checker.checking_new_rows():
            _check_inferred(checker, series.plan, current.card.forecast, current.number)
            if new_files(checker.dataset, current):
                earlier = _comparable_series(run, checker, series.plan, current)
    if not (earlier or series.plan.with_role("known")):
        return
    arguments = {"series": series, "earlier": earlier, "max_missing_rise": run.spec.checks.max_missing_rise}
    found = SeriesFindings.model_validate(run.call(_EXAMINE, **arguments, workspace=run.workspace))
    with checker.checking_new_rows():
        if current and earlier and found.changes is None:
            _report_unchecked(checker, f"no series has any of the history that version {current.number} knows")
        for change in found.changes or ():
            _report_change(checker, change)
    for name in found.leaking:
        _report_leak(checker, name, current)


def is_like_current(plan: SeriesPlan, current: Version) -> bool:
    """Whether the current model has this calendar, this rule for gaps, and all of these known columns."""
    before = current.card.forecast
    if before is None or not _have_one_calendar(plan, before):
        return False
    return plan.gaps == before.gaps and _known_columns(plan) <= _known_columns(before)


def _known_columns(plan: SeriesPlan | None) -> set[str]:
    """Returns the names of the columns that a forecaster takes as known in advance. Another model has none."""
    return {covariate.column.name for covariate in plan.with_role("known")} if plan else set()


def _check_inferred(checker: DataChecker, now: SeriesPlan, before: SeriesPlan, version: int) -> None:
    """Reports a frequency or a rule for gaps that is not the current model's. One that the spec sets only warns."""
    settings = checker.spec.forecast
    assert settings
    if not _have_one_calendar(now, before):
        problem = (
            f"A period is now {frequency_in_words(now.frequency)}, and for version {version} it was "
            f"{frequency_in_words(before.frequency)}."
        )
        advice = "" if settings.frequency else " If that is meant, set forecast.frequency."
        checker.report("drift", problem + advice, only_warn=settings.frequency is not None)
    elif now.gaps != before.gaps:
        problem = (
            f"Periods without a row are now taken for {_GAPS_IN_WORDS[now.gaps]}, and version {version} took them for "
            f"{_GAPS_IN_WORDS[before.gaps]}."
        )
        advice = "" if settings.gaps else " To settle it, set forecast.gaps to zero or missing."
        checker.report("drift", problem + advice, only_warn=settings.gaps is not None)


def _have_one_calendar(one: SeriesPlan, other: SeriesPlan) -> bool:
    """Whether their periods are equally long and lie on the same weekdays, however each is dated."""
    first, second = (
        (each.is_of_dates, each.step.length, each.first_weekday, each.weekdays)
        for each in (one.frequency, other.frequency)
    )
    return first == second


def _comparable_series(run: Run, checker: DataChecker, plan: SeriesPlan, current: Version) -> StoredSeries | None:
    """Returns the series that the current model was made from. If they are not to be had, it warns and returns None."""
    dataset, earlier = checker.dataset, current.dataset(run.workspace)
    if not (earlier and earlier.series) or first_damage([earlier.series.entities, earlier.series.rows], run.workspace):
        _report_unchecked(checker, f"the series of version {current.number} are no longer stored")
        return None
    old_files = {file.name: file for file in earlier.files}
    for file in (dataset.files[index] for index in new_files(dataset, current)):
        if (old := old_files.get(file.name)) and file.rows.read > old.rows.read:
            checker.check_gained_rows([old], [file], 0, current)
    before = earlier.series.plan
    has_same_entity = {column.name for column in plan.entity} == {column.name for column in before.entity}
    if has_same_entity and is_read_alike(plan.target, before.target) and _have_one_calendar(plan, before):
        return earlier.series
    _report_unchecked(checker, f"version {current.number} has other series or other periods")
    return None


def _report_unchecked(checker: DataChecker, reason: str) -> None:
    checker.report("drift", f"The new periods are not checked, since {reason}.", only_warn=True)


def _report_change(checker: DataChecker, change: Change) -> None:
    if change.check == "drift":
        is_allowed = change.column in checker.spec.checks.may_drift
        remedy = Remedy(may_drift=[change.column])
        checker.report("drift", change.message, remedy, only_warn=is_allowed or not change.is_certain)
    else:
        of_rise = Remedy(max_missing_rise=math.ceil(100 * change.rise) / 100) if change.rise else None
        checker.report("missing_values", change.message, of_rise, only_warn=not change.is_certain)


def _report_leak(checker: DataChecker, name: str, current: Version | None) -> None:
    """A column that the user has evidently chosen only warns, as among the features of a table."""
    problem = f"{quoted(name)} alone gives the target away. If it is not known in advance, "
    is_listed = any(feature.column == name for feature in checker.spec.features)
    if is_listed or (current and name in _known_columns(current.card.forecast)):
        checker.report("leakage", f"{problem}the scores mean nothing.", only_warn=True)
    else:
        checker.report("leakage", f"{problem}take it out of forecast.known. If it is, list it under features too.")
