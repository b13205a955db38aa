"""The statistics of scored rows, from which `validation/scored_rows.py` judges their drift."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.export.prediction_statistics import compared_outputs, summarise_columns
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.log.layout import INPUT, OUTPUT, Layout
from prefect_tensorflow.serving.parsed_rows import ParsedRows

_SAMPLED_ROWS, _SAMPLED_VALUES = 10_000, 4_000_000
"""With so many rows, chance moves a drift by about 0.01."""
_LOT = "lot"


def compared_inputs(card: ModelCard) -> list[Column]:
    """Returns the columns that the model learned from, under their stored names. Images are not compared."""
    columns = [covariate.column for covariate in card.forecast.covariates] if card.forecast else card.learned_columns
    return [column.replace(name=column.stored_name) for column in columns if column.type != "image"]


def compared_columns(card: ModelCard) -> list[Column]:
    """Returns the columns of the log that `summarise_entries` needs, besides `error`."""
    outputs = () if card.forecast else compared_outputs(card.objective).values()
    return [
        *(column.replace(name=INPUT + column.name) for column in compared_inputs(card)),
        *(column.replace(name=OUTPUT + column.name) for of_target in outputs for column in of_target),
    ]


def summarise_entries(card: ModelCard, entries: pa.Table | pa.RecordBatch) -> Statistics:
    """Returns the statistics of those entries of the log that have no error, by the log's names for the columns.

    Those of several batches or days add up in a `StatisticsMerger`.
    """
    scored, columns = entries.filter(pc.is_null(entries["error"])), compared_columns(card)
    if not (len(scored) and columns):
        return Statistics(rows=len(scored))
    return summarise_columns(columns, {column.name: scored[column.name] for column in columns})


class Sample:
    """A uniform sample of entries in bounded memory: each draws a lot, and those with the lowest are kept.

    So the samples of several workers merge into one of all their rows.
    """

    def __init__(self, card: ModelCard, seed: int = 0) -> None:
        self._card, self._layout, self._random = card, Layout(card), np.random.default_rng(seed)
        columns = compared_columns(card)
        self._names = [*(column.name for column in columns), "error"]
        width = sum(column.length or 1 for column in columns)
        self._size = max(min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(width, 1)), 1)
        self._tables = [self._with_lots(self._layout.schema.empty_table(), np.zeros(0))]
        self._highest_lot = 1.0

    def add(self, answers: pa.Table, parsed: ParsedRows) -> None:
        lots = self._random.random(len(answers))
        if len(drawn := np.flatnonzero(lots < self._highest_lot)):
            self.merge(self._with_lots(self._layout.entries(answers.take(drawn), [parsed.take(drawn)]), lots[drawn]))

    def merge(self, other: pa.Table) -> None:
        """Adds the `table` of another sample."""
        self._tables.append(other)
        if sum(map(len, self._tables)) > 2 * self._size:
            self._tables = [kept := self.table()]
            self._highest_lot = pc.max(kept[_LOT]).as_py()

    def table(self) -> pa.Table:
        whole = pa.concat_tables(self._tables)
        return whole.take(np.argsort(whole[_LOT].to_numpy())[: self._size])

    def encoded(self) -> bytes:
        """Returns its `table` as an Arrow file."""
        table, sink = self.table(), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    def statistics(self) -> Statistics:
        return summarise_entries(self._card, self.table())

    def _with_lots(self, entries: pa.Table, lots: Floats) -> pa.Table:
        return entries.select(self._names).append_column(_LOT, pa.array(lots))
