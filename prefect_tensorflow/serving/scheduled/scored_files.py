"""The files of `score.input`, and the record of those that have been scored.

No step can both write the scores and change this record. So the record first notes what is about to be written. If
the next run finds that note, the destination tells it whether the write took place.
"""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.serving.scheduled.scores import InputFile
from prefect_tensorflow.spec.scoring import Score
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.locations import stamp_of
from prefect_tensorflow.storage.records import Document, Record, fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


class PendingWrite(Record):
    """A write that has begun."""

    scoring: str
    time: str
    """That of its scoring, from which the name of a dated file follows."""
    files: list[InputFile]


class ScoredFiles(Document):
    """The files whose scores one destination has got."""

    by_scoring: dict[str, dict[str, str]] = {}
    """For each scoring, the digest of each file by its name."""
    pending: PendingWrite | None = None

    @property
    def digests(self) -> set[str]:
        return {digest for files in self.by_scoring.values() for digest in files.values()}

    def settled(self, is_written: bool) -> Self:
        """Returns the record without its pending write, whose files count as scored if it took place."""
        if not (self.pending and is_written):
            return self.replace(pending=None)
        scoring = self.pending.scoring
        files = self.by_scoring.get(scoring, {}) | {file.name: file.digest for file in self.pending.files}
        return self.replace(by_scoring=self.by_scoring | {scoring: files}, pending=None)


@dataclass(frozen=True)
class NewFiles:
    """What is left to score."""

    sources: list[Source]
    files: list[InputFile]
    """One for each source, and for each image of a folder."""
    copies: list[str]
    """The files that were never scored under their names, and have the content of one that is."""

    @classmethod
    def among(cls, found: list[Source], scored: ScoredFiles, workspace: Workspace) -> Self:
        """Returns those of the `found` files whose content the record lacks, each content once."""
        left, seen = cls([], [], []), scored.digests
        known_names = {name for files in scored.by_scoring.values() for name in files}
        identified = iter(sources.identify([file for s in found for file in _files_of(s, workspace)], workspace))
        for source in found:
            new = {}
            for image in source.images or [""]:
                file = next(identified)
                # An image's name is its key, and a folder's name may give a column. So both are part of the content.
                # The rest of its path is not, since where that starts depends on which other images are there.
                digest = fingerprint_of([file.digest, file.partitions, "/".join(image.split("/")[-2:])])
                if digest not in seen:
                    seen.add(digest)
                    new[image] = InputFile(name=file.name, digest=digest)
                elif file.name not in known_names:
                    left.copies.append(file.name)
            if new:
                left.sources.append(source.replace(images=list(new)) if source.images else source)
                left.files.extend(new.values())
        return left

    def with_rows(self, rows_of_sources: list[int]) -> list[InputFile]:
        """Returns the files, each with the number of rows that it gave."""
        pairs = zip(self.sources, rows_of_sources, strict=True)
        counts = (count for source, rows in pairs for count in [1] * len(source.images) or [rows])
        return [file.replace(rows=count) for file, count in zip(self.files, counts, strict=True)]


def find_inputs(score: Score, workspace: Workspace) -> list[Source]:
    """Returns the files of `score.input`, without the dated files that scorings have written among them."""
    found = sources.find(score.input or (), workspace.options, outside=workspace.home)
    if score.output:
        day = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
        outputs = glob.escape(score.output).replace("{date}", day).replace("{time}", f"{day}T??-??-??")
        found = [source for source in found if not fnmatchcase(source.url, outputs)]
    if not found:
        raise InvalidDataError("score.input: it names no files but those that the model's runs have written.")
    return found


def _files_of(source: Source, workspace: Workspace) -> Iterator[Source]:
    """Yields the source itself, or each of its images."""
    if not source.images:
        yield source
        return
    folder = workspace.locate(source.url)
    details = folder.files()
    for path in source.images:
        info = details.get(path, {"size": None})
        yield Source(url=(folder / path).url, size=info["size"], stamp=stamp_of(info))
