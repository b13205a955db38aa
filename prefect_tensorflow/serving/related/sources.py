"""Where a model's related tables, and the labelled rows that give its own earlier labels, are now."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from prefect_tensorflow.errors import InvalidSpecError, listed, quoted, suggestion
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles, current_files
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.related import TablePlan, TableSchema
from prefect_tensorflow.spec import Spec, paths
from prefect_tensorflow.spec.data import SPLITS, Data
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.spec.related_features import OWN_LABELS
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

SecretsOf = Callable[[Data], dict[str, str]]
"""Gives the values of the Prefect blocks that the queries name."""


def no_secrets(data: Data) -> dict[str, str]:
    return {}


def plans_of(version: Version, workspace: Workspace) -> list[TablePlan]:
    """All the plans of a version's records, which may give slices or a baseline that its model does not take."""
    dataset = version.dataset(workspace) if version.card.subject.table_names else None
    return dataset.related if dataset else version.card.related


def tables_read_for(table: TableSchema, card: ModelCard) -> list[TableSchema]:
    """The tables that are read for this one: itself, or for labels that are outcomes those of their events."""
    return card.subject.tables if table.holds_labels and card.subject.cutoffs else [table]


def names_in(tables: Iterable[TableSchema]) -> list[str]:
    """The names under which the spec has these tables, with their second hop."""
    return list(dict.fromkeys(member.name for table in tables for member in table.members))


class TableSources(Record):
    """The files or the query of each table. It holds secrets, so it is never stored or logged."""

    data: Data = Data()
    """Its `related` has the tables, and its own files or query the labelled rows."""
    secrets: dict[str, str] = Field({}, repr=False)
    """The values of the blocks that the queries name."""
    warns_of_age: bool = True
    """Whether a table that has stopped getting events gets a note."""

    @classmethod
    def of(cls, spec: Spec | None, version: Version | None) -> Self:
        """The tables of the spec in use. Any that it has dropped are where the version's own spec had them."""
        trained = version.spec.data if version and version.card.subject.inputs else Data()
        if spec is None:
            return cls(data=trained, warns_of_age=not (version and version.spec.ignores_stale_tables))
        data = spec.data
        tables = list({table.name: table for table in (*trained.related, *data.related)}.values())
        changes = {"related": tables, "max_bad_fraction": data.max_bad_fraction, "exclude": data.exclude}
        data = (data if data.train or data.query else trained).model_copy(update=changes)
        return cls(data=data, warns_of_age=spec.checks.stale_table != "ignore")

    @property
    def names(self) -> list[str]:
        """Those of the tables that have a source."""
        has_rows = self.data.train or self.data.query
        return [*(table.name for table in self.data.related), *([OWN_LABELS] if has_rows else [])]

    def _only(self, names: Iterable[str]) -> Self:
        names = set(names)
        changes: dict[str, Any] = {"related": [table for table in self.data.related if table.name in names]}
        if OWN_LABELS not in names:
            changes |= dict.fromkeys(["query", *SPLITS])
        return self.replace(data=self.data.model_copy(update=changes))

    def for_tables(self, tables: Iterable[TableSchema], card: ModelCard, secrets_of: SecretsOf) -> Self:
        """The sources of just these tables of a model, with the secrets that their queries need."""
        needed = self._only(names_in(read for table in tables for read in tables_read_for(table, card)))
        return needed.replace(secrets=secrets_of(needed.data))

    def moved(self, places: Mapping[str, Any], card: ModelCard) -> Self:
        """The sources with other paths for some of a model's tables. A table with any other value loses its source."""
        known = names_in(read for plan in card.related for read in tables_read_for(plan.table, card))
        if wrong := next((name for name in places if name not in (*known, *card.subject.table_names)), None):
            advice = suggestion(wrong, known) if known else "Leave tables out."
            raise InvalidSpecError(f"tables: the model reads no table {quoted(wrong)}. {advice}")
        data = self._only(name for name in self.names if name not in places).data
        for name, patterns in ((name, _patterns(place)) for name, place in places.items() if is_path(place)):
            earlier = next((table for table in self.data.related if table.name == name), Related(name=name, files=name))
            moved = earlier.model_copy(update={"files": patterns, "query": None})
            changes = {"train": patterns} if name == OWN_LABELS else {"related": [*data.related, moved]}
            data = data.model_copy(update=changes)
        return self.replace(data=data)

    def is_query(self, name: str) -> bool:
        return any(table.query for table in self._tables(name))

    @contextlib.contextmanager
    def opened(self, name: str, options: StorageOptions) -> Iterator[TableFiles]:
        """Yields a table's files as they are now. The result of a query is a temporary file."""
        if name not in self.names:
            raise InvalidSpecError(f"data.related: the model needs the table {listed([name])}. Add it to the spec.")
        with contextlib.ExitStack() as stack:
            first, *others = (
                stack.enter_context(current_files(table, self.data, options, self.secrets))
                for table in self._tables(name)
            )
            window = self.data.window if name == OWN_LABELS else None
            latest = first.sources[-window:] if window else first.sources
            yield first.replace(sources=[*latest, *(source for files in others for source in files.sources)])

    def _tables(self, name: str) -> list[Related]:
        """The table of this name. The labelled rows are one for each split that the spec names."""
        if name != OWN_LABELS:
            return [table for table in self.data.related if table.name == name]
        data = self.data
        places: list[dict[str, Any]] = [{"query": data.query}] if data.query else []
        places += [{"files": patterns} for split in SPLITS if (patterns := getattr(data, split))]
        return [Related.model_construct(name=name, **place, **dict(data.reading)) for place in places]


def is_path(place: Any) -> bool:
    """Whether this is a path or a list of them, and not a table in memory."""
    return all(isinstance(each, str | os.PathLike) for each in (place if isinstance(place, list) else [place]))


def _patterns(place: Any) -> list[str]:
    given = list(map(os.fspath, place)) if isinstance(place, list) else os.fspath(place)
    return paths.resolve_patterns(given, Path.cwd())
