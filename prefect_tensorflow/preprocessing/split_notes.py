"""What a run says about its split: which roles it found, which rows it left out, and what is wrong with it."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.features.privacy import shown_range
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.preprocessing.timeline import coarse
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.data import SPLITS, Data, SplitName
from prefect_tensorflow.spec.durations import as_moment, moment_in_words

_CLEARLY_LONGER = 2
"""The overlap is measured in whole steps from one row to the next, and so comes out up to twice as long as it is."""
_IF_LABELS_ARE_COMPLETE = "If the data was taken later, set data.as_of to that time."


def moment(time: float, schema: Schema) -> float | datetime:
    """One of `Times` as the schema's time column has it: a moment, or a plain number."""
    return as_moment(time, bool(schema.time and schema[schema.time].type == "timestamp"))


def moments_by_split(dataset: Dataset) -> dict[str, tuple[float | datetime, float | datetime]]:
    """The first and the last time of each split that has any, in the form that may leave `root`."""
    if summary := dataset.series_summary:
        schema = dataset.schema
        return {split: (moment(first, schema), moment(last, schema)) for split, (first, last) in summary.times.items()}
    ranges = {split: _shown_range(dataset.shards[split], dataset) for split in SPLITS}
    return {split: moments for split, moments in ranges.items() if moments}


def _shown_range(shards: list[Shard], dataset: Dataset) -> tuple[float | datetime, float | datetime] | None:
    if not (dated := [(*shard.times, shard.rows) for shard in shards if shard.times]):
        return None
    first, last = shown_range(*np.transpose(dated))
    return _shown(first, dataset), _shown(last, dataset)


def _shown(time: float, dataset: Dataset) -> float | datetime:
    """A time as a whole day, hour or minute, since its seconds may be those of a single row."""
    if isinstance(moment(time, dataset.schema), datetime):
        ends = [end for shard in dataset.all_shards for end in shard.times or ()]
        time = float(coarse(np.array([time, *ends]))[0])
    return moment(time, dataset.schema)


def in_words(*moments: float | datetime) -> str:
    """A moment, or a range such as "2025-01-01 to 2025-03-01"."""
    return " to ".join(dict.fromkeys(map(moment_in_words, moments)))


def notes(data: Data, dataset: Dataset) -> Iterator[str]:
    """Yields a note on the roles that were found in the data, and on each kind of row that the split leaves out."""
    schema, rows = dataset.schema, dataset.rows
    yield from _on_found_roles(data, schema)
    horizon = schema.label_horizon.in_words if schema.label_horizon else None
    if rows.incomplete:
        by = f"by {in_words(_shown(dataset.as_of, dataset))}" if dataset.as_of is not None else "yet"
        advice = "" if data.as_of is not None else f" {_IF_LABELS_ARE_COMPLETE}"
        take = f"take {horizon} and " if horizon else ""
        yield f"{rows.incomplete:,} rows are left out, since their labels {take}cannot be complete {by}.{advice}"
    if rows.gap:
        why = f"their labels take {horizon} and reach into" if horizon else "they are no earlier than"
        yield f"{rows.gap:,} rows are in no split, since {why} the validation rows or the test rows."
    if horizon and dataset.split.by == "time" and dataset.split.validation and rows.test and not rows.validation:
        yield f"There is too little history for validation rows with a gap of {horizon} on either side."


def _on_found_roles(data: Data, schema: Schema) -> Iterator[str]:
    entity = listed(schema.entity)
    if schema.entity and not data.entity_columns and not data.time_column:
        if schema.time:
            yield (
                f"{entity} recurs across the values of {quoted(schema.time)}, so the split is by time. To choose "
                "otherwise, set data.entity and data.time, or data.split.by: rows."
            )
        else:
            yield (
                f"{entity} recurs over time, and the data does not show how far apart its rows must be for their "
                f"labels to differ freely. So the split keeps the rows of each {entity} together. To test on later "
                "rows, set data.entity, data.time and data.label_horizon."
            )
    if schema.label_horizon and not data.label_horizon:
        yield (
            f"The labels of one {entity} overlap until its rows are {schema.label_horizon.in_words} apart, so that is "
            "taken for the time until a label is complete. If you know that time, set data.label_horizon."
        )


def warnings(data: Data, dataset: Dataset) -> Iterator[str]:
    """Yields a warning if the data has shown that the split leaks, and the split is kept all the same."""
    schema, panel = dataset.schema, dataset.panel
    if not panel:
        return
    entity, time = listed(panel.entity), quoted(panel.time)
    if dataset.leaks_under(dataset.split):
        yield (
            f"{entity} recurs across the values of {time}, and this root's split by rows tests the model on entities "
            "that it has learned from, which flatters its scores. To test on later rows, set data.entity, data.time "
            "and data.label_horizon. To keep this split without the warning, set data.split.by: rows."
        )
    elif dataset.split.by == "time" and not schema.label_horizon and dataset.has_overlapping_labels:
        yield (
            f"The labels of one {entity} overlap from one value of {time} to the next, and the split has no gap, which "
            "flatters the scores. Set data.label_horizon to the time until a label is complete."
        )
    elif (named := data.label_horizon) and panel.horizon and panel.horizon.length >= _CLEARLY_LONGER * named.length:
        yield (
            f"data.label_horizon is {named.in_words}, but the labels of one {entity} overlap until its rows are "
            f"{panel.horizon.in_words} apart. If a label takes that long, the model learns from labels that cannot be "
            "known yet, and its scores are far too good. Set it to the time until a label is complete."
        )


def require_room(data: Data, dataset: Dataset) -> None:
    """Raises `InvalidDataError` if the rows' times leave no honest split."""
    schema, rows, panel = dataset.schema, dataset.rows, dataset.panel
    horizon = schema.label_horizon
    if data.time and dataset.split.by == "time" and not horizon and panel and panel.has_lasting_labels:
        raise InvalidDataError(
            f"data.label_horizon: the labels of one {listed(panel.entity)} stay alike for too much of the data's time "
            "to tell which gap the split needs. Set it to the time until a label is complete, or to 0 if that is at "
            "once. If the label is a lasting fact about the entity, set data.split.by: group."
        )
    if rows.incomplete and not (rows.train or rows.gap):
        by = in_words(_shown(dataset.as_of, dataset)) if dataset.as_of is not None else "now"
        problem = f"No training row's label is complete by {by}"
        raise InvalidDataError(f"{problem}. Add earlier rows, or check data.label_horizon. {_IF_LABELS_ARE_COMPLETE}")
    learnable = _shown_range([*dataset.shards["train"], *dataset.gap], dataset)
    if dataset.split.by != "time" or not learnable:
        return
    own = f"The training rows with complete labels are from {in_words(*learnable)}"
    named: list[SplitName] = [split for split in ("test", "validation") if getattr(data, split)]
    moments = moments_by_split(dataset)
    if not rows.train and (held_out := [(moments[split], split) for split in named if split in moments]):
        times, split = min(held_out)
        later = f"at least {horizon.in_words} later" if horizon else "later"
        raise InvalidDataError(
            f"data.{split}: its rows are from {in_words(*times)}, and must be {later} than some of the "
            f"training rows. {own}. Name later files, or set data.split.by: rows to take the files as they are."
        )
    if horizon and horizon.amount and dataset.split.test and not rows.test:
        advice = f" {_IF_LABELS_ARE_COMPLETE}" if rows.incomplete and data.as_of is None else ""
        raise InvalidDataError(
            f"{own}, which is too short for test rows that are {horizon.in_words} later than training rows. Add "
            f"history, or set data.split.by: group to test on other entities.{advice}"
        )
