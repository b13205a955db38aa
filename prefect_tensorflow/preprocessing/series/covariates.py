"""Gives each feature of a forecast its role, and takes its scale or its values from the training periods."""

import numpy as np
import pyarrow as pa

from prefect_tensorflow.features import privacy
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.schema.arrays import Floats, Mask
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.series.inference.samples import recent_rows
from prefect_tensorflow.series.plan import Covariate, Role
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.spec import Spec

_MOST_VALUES = 16
_LEAST_SHARING_SERIES = 2
"""A constant value that only one series has is a name of that series."""
_USUALLY_EMPTY = {"category": 0.05, "number": 0.5}
"""From this share on, an empty value means something. Fewer empty numbers are holes, which a future may not have."""


def choose_covariates(
    spec: Spec, schema: Schema, features: FeaturePlan, table: SeriesTable, is_learned: Mask
) -> tuple[list[Covariate], FeaturePlan]:
    """Returns the covariates, and the features without those that can be none. `is_learned` marks the training rows."""
    assert spec.forecast
    covariates, left_out = [], dict(features.left_out)
    for name in features.columns:
        stored = table.columns[name]
        values = as_numbers(stored)
        role: Role = "known" if name in spec.forecast.known else "static" if _is_static(table, values) else "past"
        is_used = is_learned & ~np.isnan(values)
        may_be_empty = bool(is_used.sum() <= (1 - _USUALLY_EMPTY[schema[name].type]) * is_learned.sum())
        covariate = Covariate(column=schema[name], role=role, may_be_empty=may_be_empty)
        if schema[name].type == "category":
            covariate = covariate.replace(values=_common_values(stored, table, is_used, role == "static"))
        elif len(used := values[is_used]):
            # Rounded, since the exact moments of a column that is nearly constant would give its one other value away.
            deviation = float(2 ** np.round(np.log2(used.std()))) if np.ptp(used) else 1.0
            covariate = covariate.replace(mean=round(4 * used.mean() / deviation) * deviation / 4, deviation=deviation)
        if reason := _reason_to_leave_out(covariate, values, is_used, table, spec):
            left_out[name] = reason
        else:
            covariates.append(covariate)
    kept = [feature for feature in features.features if feature.column not in left_out]
    return covariates, FeaturePlan(features=kept, left_out=left_out)


def as_numbers(stored: pa.Array) -> Floats:
    """Returns a column of a `SeriesTable` as its numbers or as codes of its texts, with NaN for an empty value."""
    if not pa.types.is_dictionary(stored.type):
        return stored.to_numpy()
    codes = np.arange(len(stored.dictionary), dtype=np.float64)
    codes[stored.dictionary.to_numpy(zero_copy_only=False) == ""] = np.nan
    return codes[stored.indices.to_numpy()]


def _is_static(table: SeriesTable, values: Floats) -> bool:
    """Whether no series has two values. A flag that is mostly empty has only one too, and is no fact of its series."""
    starts = table.starts[:-1]
    lowest, highest = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    if (lowest < highest).any() or not (has_value := ~np.isnan(lowest)).any():
        return False
    filled, rows = np.count_nonzero(~np.isnan(values)), np.diff(table.starts)[has_value].sum()
    return bool(filled == rows or (2 * filled >= rows and np.ptp(lowest[has_value]) > 0))


def _common_values(stored: pa.DictionaryArray, table: SeriesTable, is_used: Mask, is_static: bool) -> list[str]:
    """Returns the commonest values of a category in the used rows, as far as they may be part of a model's folder."""
    codes = stored.indices.to_numpy()[is_used]
    rows = np.bincount(codes, minlength=len(stored.dictionary))
    if is_static:
        of_series = np.full(table.count, len(rows))
        of_series[table.series[is_used]] = codes
        rows[np.bincount(of_series, minlength=len(rows) + 1)[:-1] < _LEAST_SHARING_SERIES] = 0
    counted = pa.table({"value": stored.dictionary, "rows": rows})
    commonest = counted.sort_by([("rows", "descending"), ("value", "ascending")])[:_MOST_VALUES]
    return [
        value for value, count in zip(*commonest.to_pydict().values(), strict=True) if privacy.may_show(value, count)
    ]


def _reason_to_leave_out(
    covariate: Covariate, values: Floats, is_used: Mask, table: SeriesTable, spec: Spec
) -> str | None:
    column: Column = covariate.column
    if not is_used.any():
        return "is empty in all training periods"
    if privacy.holds_ids(column, spec) and (column.type == "category" or covariate.role == "static"):
        return "is an id, whose values a model's folder must not hold"
    if covariate.role == "static" and np.ptp(values[is_used]) == 0:
        return "has the same value in every series"
    if column.type == "category" and not covariate.values:
        return f"has no value that several {'series' if covariate.role == 'static' else 'rows'} share"
    is_listed = any(feature.column == column.name for feature in spec.features)
    if column.type == "number" and covariate.role == "past" and not is_listed and _counts_periods(table, values):
        return "only counts the periods"
    return None


def _counts_periods(table: SeriesTable, values: Floats) -> bool:
    """Whether a number rises by the same amount in every period, as the number of the week does."""
    rows = recent_rows(table)
    follows = table.series[rows][1:] == table.series[rows][:-1]
    slopes = np.diff(values[rows])[follows] / np.diff(table.periods[rows])[follows]
    return bool(len(slopes) and slopes[0] > 0 and np.allclose(slopes, slopes[0]))
