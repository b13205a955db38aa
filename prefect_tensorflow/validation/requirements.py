"""What data must have for a model to be trained on it at all. Falling short is bad input, and not a data check."""

import re
from collections.abc import Iterator

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed, quoted
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.split_notes import require_room
from prefect_tensorflow.reading.inference.resolution import declared_type
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.definitions import REPLACED

_NUMBER = re.compile(r"[-+]?[\d.,]+")


def require_usable(
    spec: Spec, dataset: Dataset, statistics: StatisticsByPart, custom_metrics: list[str]
) -> tuple[JointObjective, list[str]]:
    """Raises if no model can be trained. Returns its objective, and warnings about the data."""
    if dataset.series:  # Their periods were held out with room for each split.
        return require_learnable(spec, dataset, statistics, custom_metrics)
    require_room(spec.data, dataset)
    require_time_for_backtests(spec, dataset)
    about_sizes = _check_sizes(spec, dataset)
    objective, warnings = require_learnable(spec, dataset, statistics, custom_metrics)
    return objective, [*about_sizes, *warnings]


def require_learnable(
    spec: Spec, dataset: Dataset, statistics: StatisticsByPart, custom_metrics: list[str]
) -> tuple[JointObjective, list[str]]:
    """Like `require_usable`, but it asks nothing of the splits except that there are training rows."""
    schema, training = dataset.schema, statistics["train"]
    objective = JointObjective.for_data(spec, schema, training)
    warnings = objective.check_targets(spec, statistics)
    if schema.weight and not ((weights := training[schema.weight].numbers) and weights.mean):
        raise InvalidDataError(f"train.weight_column: every training row has the weight 0 in {quoted(schema.weight)}.")
    objective.check_settings(spec, schema.task)
    objective.check_monotone(spec)
    warnings += _monotone_with_free_sources(spec)
    if spec.evaluate.baseline:
        judged = statistics["test"] if dataset.shards["test"] else training
        objective.check_rule(spec.evaluate.baseline, schema, judged)
    _check_gates(spec, dataset, [*objective.metrics(spec.evaluate), *custom_metrics])
    return objective, [*warnings, *_mixed_columns(spec, dataset, training), *_unknown_tokens(spec, dataset, training)]


def require_time_for_backtests(spec: Spec, dataset: Dataset) -> None:
    """Raises `InvalidSpecError` if the spec asks for backtests of rows that are not split by time."""
    if spec.evaluate.backtests and dataset.split.by != "time":
        raise InvalidSpecError(
            "evaluate.backtests: a backtest is tested on later rows than it learns from, and these rows are not split "
            "by time. Name the column of their time in data.time, or leave backtests out."
        )


def _check_sizes(spec: Spec, dataset: Dataset) -> list[str]:
    """Raises if the training or test split is empty although the spec asks for it. Returns warnings about others."""
    rows = dataset.rows
    filtered = f"{rows.filtered:,} are filtered out by data.where, " if rows.filtered else ""
    sizes = f"Of {rows.read:,} rows read, {filtered}{rows.unlabelled:,} have no target and {rows.rejected:,} are bad"
    sizes += f"; {rows.train:,} are for training, {rows.validation:,} for validation and {rows.test:,} for the test."
    if not rows.train:
        raise InvalidDataError(f"There are no training rows. {sizes} Add data, or lower the shares in data.split.")
    if not rows.test and (spec.data.test or spec.data.split.test):
        advice = "Add data, raise data.split.test, or set it to 0 to publish an untested model."
        raise InvalidDataError(f"There are no test rows. {sizes} {advice}")
    warnings = []
    if not rows.test:
        warnings.append("There are no test rows, so every metric is undefined, and fails any gate on it.")
    if not rows.validation and (spec.data.validation or spec.data.split.validation):
        warnings.append("There are no validation rows, so training cannot stop early and exports its last weights.")
    return warnings


def _monotone_with_free_sources(spec: Spec) -> Iterator[str]:
    """A warning for each derived monotone column that is computed from a column which is a feature too."""
    derived, unused = spec.definitions.derived, {*spec.ignore, spec.key}
    for name in (name for name in spec.monotone_columns if name in derived):
        if sources := [s for s in derived[name].sources if s not in unused and not s.endswith(REPLACED)]:
            yield (
                f"The prediction is monotone in {quoted(name)} only as long as other features stay the same, and "
                f"{listed(sources)} cannot. To have it hold when such a source changes, list that source under ignore."
            )


def _mixed_columns(spec: Spec, dataset: Dataset, training: Statistics) -> Iterator[str]:
    """A warning for each column that was inferred as a category although most of its values are numbers."""
    categories = [c.name for c in dataset.schema.columns if c.type == "category" and c.name not in spec.ignore]
    for name in categories:
        column = dataset.schema[name]
        if (counts := training[name].counts) and not declared_type(name, spec) and not column.formula:
            words = {value: count for value, count in counts.top.items() if not _NUMBER.fullmatch(value)}
            if words and sum(words.values()) * 2 < sum(counts.top.values()):
                cause = _shown(column, words, spec) or f"other text in {sum(words.values()):,} of the rows"
                yield (
                    f"Column {quoted(name)} is mostly numbers, but a category because of {cause}. "
                    "To settle it, give its type in data.fields."
                )


def _unknown_tokens(spec: Spec, dataset: Dataset, training: Statistics) -> Iterator[str]:
    """A warning for each sequence column with tokens that its vocabulary file lacks."""
    for column in dataset.schema.columns:
        known, counts = set(column.vocabulary), training[column.name].counts
        if known and counts and column.tokens != "terms":
            unknown = {token: count for token, count in counts.top.items() if token not in known}
            if unknown:
                shown = _shown(column, unknown, spec)
                examples = f", such as {shown}" if shown else ""
                yield (
                    f"Column {quoted(column.name)}, split into {column.tokens}, has {sum(unknown.values()):,} of "
                    f"{counts.total:,} that its vocabulary lacks{examples}."
                )


def _shown(column: Column, counts: dict[str, int], spec: Spec) -> str:
    """A few of a column's values for a message, without any that could identify a row. Empty if none is left."""
    values = [value for value, count in counts.items() if privacy.may_show(value, count)]
    return "" if privacy.holds_ids(column, spec) else listed(values, limit=3)


def _check_gates(spec: Spec, dataset: Dataset, metrics: list[str]) -> None:
    """Raises for a gate on a metric that the task lacks, or for slices of a column that gives none."""
    for index, gate in enumerate(spec.evaluate.gates):
        if gate.metric not in metrics:
            raise InvalidSpecError(
                f"evaluate.gates[{index}].metric: this task has {listed(metrics)}, not {gate.metric}."
            )
    for name in spec.evaluate.sliced_columns:
        column = dataset.schema[name]
        if column.repeated or column.type == "image":
            raise InvalidSpecError(f"evaluate: {quoted(column.name)} is of type {column.type}, so it gives no slices.")
