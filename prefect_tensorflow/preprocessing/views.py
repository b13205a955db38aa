"""Other splits of a dataset's records: those of a refit, of backtests and of an experiment.

A view is a `Dataset` with shards, row counts, statistics and an identity of its own. Making one touches no file.
"""

from collections import Counter

from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.preprocessing.timeline import Timeline, TimeRange
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.spec.data import SPLITS, SplitName
from prefect_tensorflow.storage.records import fingerprint_of


def for_refit(dataset: Dataset) -> Dataset:
    """The view that learns from every row whose label is complete, and has no validation rows.

    The files that `data.test` names stay its test rows, and rows whose labels overlap those stay in the gap.
    """
    if dataset.series:
        return _with_all_periods(dataset, dataset.series)
    test = [shard for shard in dataset.shards["test"] if dataset.part_of(shard).role == "test"]
    learned = [shard for shard in dataset.all_shards if dataset.part_of(shard).role != "test"]
    learned = _without(learned, _overlapping(dataset, test))
    view = _view(dataset, {"train": sorted(learned, key=_position), "validation": [], "test": test})
    return view.replace(split=dataset.split.replace(validation=0.0, test=0.0))


def for_experiment(dataset: Dataset) -> Dataset:
    """The view whose training rows are all rows but the test rows, and those whose labels overlap them."""
    test = dataset.shards["test"]
    others = _without(dataset.all_shards, [*test, *_overlapping(dataset, test)])
    return _view(dataset, {"train": sorted(others, key=_position), "validation": [], "test": []})


def with_test_rows_last(dataset: Dataset) -> Dataset:
    """The view whose training rows are all rows, with the test rows at the end."""
    test = dataset.shards["test"]
    others = sorted(_without(dataset.all_shards, test), key=_position)
    return _view(dataset, {"train": [*others, *test], "validation": [], "test": []})


def backtests(dataset: Dataset, count: int) -> list[Dataset]:
    """Up to `count` views, the oldest first, each of which is split as the dataset is, but one test span earlier.

    Their test rows follow each other up to the dataset's own. There are fewer if the history is too short, and none
    unless the split is by time.
    """
    test = dataset.times("test")
    if dataset.split.by != "time" or not test:
        return []
    span, end = len({shard.part for shard in dataset.shards["test"] if shard.times}), test.first
    rows = dataset.rows
    validation_share = rows.validation / (rows.train + rows.gap + rows.validation + rows.test)
    dated = (shard for shard in dataset.all_shards if shard.times and dataset.part_of(shard).role != "test")
    shards, views = sorted(dated, key=_position), []
    for _ in range(count):
        shards = [shard for shard in shards if shard.times and shard.times.last < end]
        # The rows of validation files are history like any other here.
        parts = [dataset.part_of(shard)._replace(role="train") for shard in shards]
        periods = sorted({part.name for part in parts}, key=int)[-span:]
        if not (tested := TimeRange.around(part.times for part in parts if part.name in periods)):
            break
        end = tested.first
        rule = dataset.split.replace(validation=validation_share, test=0.0)
        timeline = Timeline(dataset.schema.label_horizon, starts={"test": end}).split(parts, rule)
        places = [timeline.place(part) for part in parts]
        if "train" not in places:
            break
        placed = {split: [s for s, place in zip(shards, places, strict=True) if place == split] for split in SPLITS}
        views.append(_view(dataset, placed))
    return views[::-1]


def _with_all_periods(dataset: Dataset, series: StoredSeries) -> Dataset:
    """The view of a forecast's dataset that holds no period out."""
    whole, files = series.hold_out.replace(validation=0, test=0), []
    for file in dataset.files:
        counts = {"train": file.rows.train + file.rows.validation + file.rows.test, "validation": 0, "test": 0}
        files.append(file.replace(rows=file.rows.model_copy(update=counts)))
    identity = fingerprint_of([dataset.identity, whole])
    return dataset.replace(identity=identity, files=files, series=series.replace(hold_out=whole))


def _overlapping(dataset: Dataset, test: list[Shard]) -> list[Shard]:
    """The shards of the gaps whose labels are not complete when these test rows begin."""
    if not (times := TimeRange.around(shard.times for shard in test)):
        return []
    timeline = Timeline(dataset.schema.label_horizon)
    return [shard for shard in dataset.gap if shard.times and not timeline.is_complete(shard.times.last, times.first)]


def _view(dataset: Dataset, shards: dict[SplitName, list[Shard]]) -> Dataset:
    """The dataset with these splits. All of its other shards count as the gap."""
    gap = _without(dataset.all_shards, [shard for of_split in shards.values() for shard in of_split])
    counts = [Counter(dict.fromkeys([*SPLITS, "gap"], 0)) for _ in dataset.files]
    for place, of_place in (*shards.items(), ("gap", gap)):
        for shard in of_place:
            counts[shard.source][place] += shard.rows
    files = [
        file.replace(rows=file.rows.model_copy(update=own)) for file, own in zip(dataset.files, counts, strict=True)
    ]
    digests = {split: [shard.digest for shard in of_split] for split, of_split in shards.items()}
    identity = fingerprint_of([dataset.form, digests])
    return dataset.replace(identity=identity, files=files, shards=shards, gap=gap, statistics=None)


def _position(shard: Shard) -> tuple[int, int, str]:
    """Orders shards by their files and pieces, and not by the splits that they were in."""
    return shard.source, shard.piece, shard.file.path.rpartition("-")[2]


def _without(shards: list[Shard], others: list[Shard]) -> list[Shard]:
    positions = set(map(_position, others))
    return [shard for shard in shards if _position(shard) not in positions]
