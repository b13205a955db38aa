"""The heavy half of holding out the test rows: finds them in the records, and writes the others anew if need be."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.experiments.pairing import hashed
from prefect_tensorflow.experiments.results import UNRECOGNISED, HeldOut
from prefect_tensorflow.experiments.rows import read_batches, read_rows, write_splits
from prefect_tensorflow.experiments.sides import Roster, sides_by
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.storage.entries import Attempt, Entry
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import pack, unpack


@tf.autograph.experimental.do_not_convert
def hold_out(
    dataset: Dataset, of_runs: Dataset | None, home: Workspace, rosters: list[str], capacity: int, entry: Entry
) -> None:
    """Commits the `HeldOut`. A row has its side in the runs' dataset, or else in the first roster that knows it."""
    workspace, attempt = entry.workspace, entry.attempt()
    own = _roster_of(dataset, workspace)
    is_test, is_open, doubts = own.is_test.copy(), np.ones_like(own.is_test), 0

    def earlier() -> Iterator[Roster]:
        if of_runs:
            yield _roster_of(of_runs, home)
        yield from (_unpacked((workspace / path).read()) for path in rosters if (workspace / path).exists())

    is_settled = False
    for place, roster in enumerate(earlier()):
        if (sides := sides_by(roster, own, dataset.schema.targets)) is None:
            if of_runs and not place:
                raise InvalidDataError(UNRECOGNISED)
            continue
        if not (is_settled := is_settled or not sides.has_moved):
            is_test = np.where(is_open & sides.is_known, sides.is_test, is_test)
            doubts += int(np.count_nonzero(is_open & sides.is_in_doubt))
        is_open &= ~sides.is_known
        if not is_open.any():
            break
    stored = attempt.write("roster.npz", _packed(own._replace(is_test=is_test))) if is_open.any() else None
    rows = None if np.array_equal(is_test, own.is_test) else _without(is_test, dataset, capacity, attempt)
    attempt.commit(HeldOut(rows=rows, rows_in_doubt=doubts, roster=stored))


def _roster_of(dataset: Dataset, workspace: Workspace) -> Roster:
    batches = [hashed(batch) for batch in read_batches(Shards(views.with_test_rows_last(dataset), workspace))]
    rows = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    count = sum(shard.rows for shard in dataset.all_shards)
    is_test = np.arange(count) >= count - dataset.rows_in("test")
    return Roster(rows, is_test, [column.name for column in dataset.split.columns])


def _without(is_test: Mask, dataset: Dataset, capacity: int, attempt: Attempt) -> Dataset:
    """A dataset whose training rows are all the other rows."""
    whole, kept = views.with_test_rows_last(dataset), np.flatnonzero(~is_test)
    table = read_rows(Shards(whole, attempt.entry.workspace))
    rows = write_splits(table, {"train": kept}, whole, Statistics(), capacity, attempt)
    # The checks of the columns need every file, but which of them a row came from no longer matters.
    files = [
        file.replace(rows=file.rows.model_copy(update={"train": 0 if place else len(kept)}))
        for place, file in enumerate(whole.files)
    ]
    return rows.replace(files=files, identity=fingerprint_of([dataset.form, [s.digest for s in rows.shards["train"]]]))


def _packed(roster: Roster) -> bytes:
    arrays = {"names": np.array(list(roster.rows)), "rows": np.stack(list(roster.rows.values()))}
    return pack(arrays | {"is_test": roster.is_test, "hashed": np.array(roster.hashed_columns, str)})


def _unpacked(data: bytes) -> Roster:
    arrays = unpack(data)
    rows = dict(zip(arrays["names"].tolist(), arrays["rows"], strict=True))
    return Roster(rows, arrays["is_test"], arrays["hashed"].tolist())
