"""What a model's rows are about, and when."""

from collections.abc import Iterable
from typing import Self

from prefect_tensorflow.schema.columns import Column, Derivation, Schema
from prefect_tensorflow.schema.related import TablePlan, TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.related import Cutoffs, Outcome
from prefect_tensorflow.storage.records import Record


class Subject(Record):
    """The columns that predictions carry and that tables are joined on, which the model itself need not take.

    Apart from the horizon, it is empty unless the spec names an entity, a time or related tables.
    """

    entity: list[str] = []
    time: str | None = None
    inputs: list[Column] = []
    """The columns of the files that give the entity, the time and the keys of the joins."""
    derived: list[Column] = []
    label_horizon: Duration | None = None
    cutoffs: Cutoffs | None = None
    outcomes: list[Outcome] = []
    tables: list[TableSchema] = []
    """Those that `cutoffs` and `outcomes` read."""
    table_names: list[str] = []
    """Those of all the spec's tables, also of any that gave the model no feature."""

    @classmethod
    def of(cls, data: Data, schema: Schema, plans: list[TablePlan]) -> Self:
        """`plans` are those of all the dataset's tables."""
        if not (data.entity or data.time or data.related):
            return cls(label_horizon=schema.label_horizon)
        # The schema may have further roles, which were found in the data. Callers know nothing of those.
        entity = schema.entity if data.entity_columns else []
        time = schema.time if data.time_column or data.related else None
        derivation = Derivation.of(schema).giving(_key_names(plans, [*entity, time]))
        tables = {source.table for source in (data.cutoffs, *data.outcomes) if source}
        return cls(
            entity=entity,
            time=time,
            inputs=derivation.inputs,
            derived=derivation.derived,
            label_horizon=schema.label_horizon,
            cutoffs=data.cutoffs,
            outcomes=data.outcomes,
            tables=[plan.table for plan in plans if plan.table.name in tables],
            table_names=[table.name for table in data.related],
        )

    @property
    def names(self) -> list[str]:
        """The columns that a prediction carries."""
        return [*self.entity, *filter(None, [self.time])]

    @property
    def derivation(self) -> Derivation:
        return Derivation(self.inputs, self.derived)

    @property
    def as_data(self) -> Data:
        """The settings with which its rows are made from events."""
        return Data.model_construct(cutoffs=self.cutoffs, outcomes=self.outcomes, label_horizon=self.label_horizon)

    def keys_of(self, plans: list[TablePlan]) -> Derivation:
        """How the columns are read that these tables need of a row: its time, and those that they are joined on."""
        return self.derivation.giving(_key_names(plans, [self.time]) if plans else [])


def _key_names(plans: list[TablePlan], others: Iterable[str | None]) -> list[str]:
    return [*(name for plan in plans for name in plan.table.join), *filter(None, others)]
