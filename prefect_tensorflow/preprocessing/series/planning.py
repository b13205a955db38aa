"""Settles all that the spec leaves open about the series of a forecast."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.errors import InvalidDataError, listed, share_in_words
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.preprocessing.series.covariates import choose_covariates
from prefect_tensorflow.preprocessing.series.notes import notes_on_series
from prefect_tensorflow.schema.columns import Derivation, Schema
from prefect_tensorflow.series.inference.frequencies import infer_frequency
from prefect_tensorflow.series.inference.gaps import infer_gaps
from prefect_tensorflow.series.inference.hold_out import choose_hold_out, lengths_of, refuse_early_strays
from prefect_tensorflow.series.inference.seasons import infer_seasons
from prefect_tensorflow.series.plan import SHARE_OF_RETURNS, SeriesPlan, context_for
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec import Spec

_NEGLIGIBLE_SHARE = 0.01


class PlannedSeries(NamedTuple):
    """Series on their calendar, with all that was settled about them."""

    table: SeriesTable
    plan: SeriesPlan
    hold_out: HoldOut
    features: FeaturePlan
    """The columns of the plan's covariates, and those that were left out."""
    notes: list[str]


def plan_series(spec: Spec, schema: Schema, features: FeaturePlan, rows: SeriesRows) -> PlannedSeries:
    """Puts rows that have some targets on a calendar, and plans their forecaster. Raises if they can have none."""
    assert spec.forecast
    assert schema.time
    settings, time, target = spec.forecast, schema[schema.time], schema[schema.targets[0]]
    table = SeriesTable.of(rows, infer_frequency(rows, time, settings.frequency), settings.gaps or "missing")
    refuse_early_strays(table)
    rule = infer_gaps(table)
    if not settings.gaps and rule.gaps != table.gaps:
        table = replace(table, gaps=rule.gaps)
    if table.gaps == "zero" and settings.known:
        _require_rows_for_zeros(settings.known, rule.share)
    hold_out = choose_hold_out(table, settings.horizon, spec.evaluate.backtests)
    lengths = lengths_of(table, hold_out.end, settings.horizon)
    given = [settings.season] if isinstance(settings.season, int) else settings.season
    seasons = sorted(set(given) - {1}) if given else infer_seasons(table, int(np.median(lengths)))
    is_learned = table.periods <= hold_out.training_ends(table)[table.series]
    covariates, features = choose_covariates(spec, schema, features, table, is_learned)
    names = [*schema.entity, time.name, target.name, *features.columns, *(schema.where.sources if schema.where else ())]
    derivation = Derivation.of(schema).giving(names)
    plan = SeriesPlan(
        entity=[schema[name] for name in schema.entity],
        time=time,
        target=target,
        frequency=table.frequency,
        seasons=seasons,
        gaps=table.gaps,
        horizon=settings.horizon,
        quantiles=settings.quantiles,
        context=context_for(settings.horizon, seasons, int(lengths.max())),
        is_seldom_negative=bool(np.mean(table.targets < 0) <= SHARE_OF_RETURNS),
        covariates=covariates,
        inputs=derivation.inputs,
        derived=derivation.derived,
        where=schema.where,
    )
    return PlannedSeries(table, plan, hold_out, features, list(notes_on_series(spec, table, plan, hold_out, rule)))


def _require_rows_for_zeros(known: list[str], share_of_gaps: float) -> None:
    """Raises if known values exist only where the target is not zero, since having one would give that away."""
    if share_of_gaps > _NEGLIGIBLE_SHARE:
        raise InvalidDataError(
            f"forecast.known: {share_in_words(share_of_gaps)} of the periods have no row and count as zeros, so they "
            f"lack {listed(known)}. The model would learn that a known value means a target above zero. Add those "
            "rows, with 0 and their known values, or leave forecast.known out. If the periods are not zeros, set "
            "forecast.gaps: missing."
        )
