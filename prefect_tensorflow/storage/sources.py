"""Finds the user's files, identifies them by content, and opens them for reading."""

import contextlib
import hashlib
import io
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import IO, Any
from urllib.parse import unquote

from prefect_tensorflow.errors import InvalidDataError, StepFailedError, listed
from prefect_tensorflow.spec.paths import ANY_INPUT, shown, without_query
from prefect_tensorflow.storage.charsets import encoding_of
from prefect_tensorflow.storage.entries import in_parallel
from prefect_tensorflow.storage.filesystems import download_decoded, is_gzip_encoded
from prefect_tensorflow.storage.locations import Location, StorageOptions, stamp_of
from prefect_tensorflow.storage.patterns import Match, match
from prefect_tensorflow.storage.records import CacheDocument, Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

DIGESTS = "digests.json"

IMAGE_NAME = r"(?i)\.(png|jpe?g|jfif|gif|bmp|webp|tiff?)$"

_WHERE_PATHS_START = (
    "A relative path in a spec, or in a form under `prefect-tf serve`, starts at the spec's folder. "
    "Any other starts at the working directory."
)

log = logging.getLogger(__name__)


class Source(Record):
    """One of the user's input files, or a folder of images."""

    url: str
    size: int | None
    stamp: str | None
    """What `stamp_of` gave when the file was found."""
    digest: str = ""
    """The hash of its content. It is empty until `identify` has added it."""
    partitions: dict[str, str] = {}
    """Columns that the file's folders give, as in `year=2024/part-0.parquet`."""
    images: list[str] = []
    """If the source is a folder of images: their paths inside it."""
    first_image: int = 0
    """How many of the folder's images come before `images`."""
    partner: "Source | None" = None
    """For parallel text: the file whose lines are the targets of this one's."""
    is_part: bool = False
    """Whether it was found together with another file that is not empty. If so, it is allowed to hold no rows."""
    written: int | None = None
    """For a file of a Delta table, whose name is random: when it was written, which gives it its place in the order."""
    is_snapshot: bool = False
    """Whether a run wrote it, from a query or for a cutoff. What the spec says of formats does not apply to it."""
    title: str | None = None
    """What users call a file that a run wrote, such as "cutoff 2024-03-01"."""

    @property
    def name(self) -> str:
        """Its title, or else the URL in a form that is safe to show and to store."""
        return self.title or shown(self.url)

    def part(self, start: int, stop: int | None) -> "Source":
        """The source as the worker of one span needs it: of a folder of images, only the paths in that span."""
        return self.replace(images=self.images[start:stop], first_image=start) if self.images else self


class Digests(CacheDocument):
    """A cache of the sources' digests, so that unchanged files need not be read again."""

    by_name: dict[str, tuple[str | None, str]] = {}
    """The stamp and the digest of each source, when it was last read."""


def without_queries(settings: Any) -> Any:
    """A copy of plain data in which every web address is without its query."""
    if isinstance(settings, dict):
        return {key: without_queries(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [without_queries(value) for value in settings]
    return without_query(settings) if isinstance(settings, str) else settings


def exclusions(exclude: Iterable[str], patterns: Sequence[str], options: StorageOptions) -> Iterator[str]:
    """The patterns of `data.exclude`, with each bare name replaced by the input files that have this name."""
    for exclusion in exclude:
        if not exclusion.startswith(ANY_INPUT):
            yield exclusion
            continue
        name = exclusion.removeprefix(ANY_INPUT)
        urls = (item.location.url for pattern in patterns for item in match(Location.of(pattern, options)))
        file_names = {url: without_query(url).rpartition("/")[2] for url in urls}
        named = [url for url, file_name in file_names.items() if file_name == name or fnmatchcase(file_name, name)]
        if not named:
            log.warning("data.exclude: %s names no file.", shown(name))
        yield from named


def find(
    patterns: Iterable[str], options: StorageOptions, exclude: Iterable[str] = (), outside: Location | None = None
) -> list[Source]:
    """The files that the patterns name, each once, in name order. A pattern that names none is an error.

    A folder or glob that contains `outside` does not reach into it: a run must not read what it wrote.
    """
    excluded: set[str] = set()
    for pattern in exclude:
        if not (named := match(Location.of(pattern, options))):
            log.warning("data.exclude: %s names no file.", shown(pattern))
        excluded.update(item.location.identity for item in named)
    found: dict[str, Source] = {}
    url_of: dict[str, str] = {}
    for pattern in patterns:
        matches = []
        for item in _readable_matches(Location.of(pattern, options), excluded, outside):
            # A file that two patterns spell differently is still one file.
            url = url_of.setdefault(item.location.identity, item.location.url)
            partitions, written = item.live or (_partitions(item.path), None)
            size, stamp = item.info["size"], stamp_of(item.info)
            matches.append(Source(url=url, size=size, stamp=stamp, partitions=partitions, written=written))
        if sum(bool(re.search(IMAGE_NAME, source.url)) for source in matches) * 2 > len(matches):
            matches = [_image_folder(matches)]
        for source in matches:
            # Two patterns may pick different images of one folder.
            images = {*source.images, *(found[source.url].images if source.url in found else ())}
            found[source.url] = source.replace(images=sorted(images))
    not_empty = [url for url, source in found.items() if source.size != 0]
    urls = sorted(found, key=lambda url: _natural_order(found[url]))
    return [found[url].replace(is_part=any(other != url for other in not_empty)) for url in urls]


def paired(files: list[Source], names: list[str], options: StorageOptions) -> list[Source]:
    """The files of parallel text, in pairs. With `names` en and fr, train.en has train.fr as its partner."""
    pairs = {}
    for source in files:
        folder, _, file = source.url.rpartition("/")
        parts = file.split(".")
        if not (positions := [index for index, part in enumerate(parts) if part in names]):
            raise InvalidDataError(f"data.parallel: {source.name} is not named as in train.{names[0]}. Exclude it.")
        before, after = parts[: positions[-1]], parts[positions[-1] + 1 :]
        urls = [f"{folder}/{'.'.join([*before, name, *after])}" for name in names]
        first, second = (find([url], options)[0] for url in urls)
        pairs[first.url] = first.replace(partner=second)
    return list(pairs.values())


def read_lines(url: str, options: StorageOptions) -> list[str]:
    """The lines of a small text file that a spec names, such as a vocabulary."""
    with open_source(find([url], options)[0], options) as file:
        data = file.read()
    encoding, mark_size = encoding_of(data, is_whole=True)
    if not encoding:
        raise InvalidDataError(f"{shown(url)}: this is not text. Save it as UTF-8.")
    try:
        # As bytes, since text is also split at characters that may be tokens, such as a form feed.
        return [line.decode() for line in data[mark_size:].decode(encoding).encode().splitlines()]
    except UnicodeDecodeError:
        raise InvalidDataError(f"{shown(url)}: this is not valid {encoding}. Save it as UTF-8.") from None


def identify(sources: list[Source], workspace: Workspace) -> list[Source]:
    """The sources with their digests. A file whose stamp is as it was last time is not read."""
    known = Digests.read(workspace / DIGESTS) or Digests()

    def with_digest(source: Source) -> Source:
        if source.images:  # The work that reads the images records their stamps itself.
            return source.replace(digest=fingerprint_of(source.images))
        stamp, digest = known.by_name.get(without_query(source.url), (None, ""))
        if stamp is None or stamp != source.stamp:
            with open_source(source, workspace.options) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        return source.replace(digest=digest)

    files = [*sources, *(source.partner for source in sources if source.partner)]
    files = in_parallel(workspace.locate(sources[0].url), with_digest, files)
    seen = {without_query(file.url): (file.stamp, file.digest) for file in files}
    current = Digests(by_name=known.by_name | seen)
    if current != known:
        workspace.commit(DIGESTS, current)
    digests = {file.url: file.digest for file in files}
    return [
        file.replace(digest=fingerprint_of([file.digest, digests[file.partner.url]])) if file.partner else file
        for file in files[: len(sources)]
    ]


@contextlib.contextmanager
def open_source(source: Source, options: StorageOptions) -> Iterator[io.BufferedReader]:
    """Yields the source as a seekable file.

    Faults of storage raise `StepFailedError`, so that no parser can mistake them for bad data.
    """
    location = Location.of(source.url, options)
    with contextlib.ExitStack() as stack:
        with _storage_faults(source):
            if location.is_http:
                # Not every web server can send a part of a file.
                file = stack.enter_context(tempfile.TemporaryFile())
                with location.fs.open(location.path, block_size=0) as download:
                    shutil.copyfileobj(download, file)
                file.seek(0)
            else:
                file = stack.enter_context(location.fs.open(location.path))
                if location.store and is_gzip_encoded(file.details):
                    file = stack.enter_context(tempfile.TemporaryFile())
                    download_decoded(location.fs, location.path, file)
                    source = source.replace(size=file.tell())
                    file.seek(0)
        yield io.BufferedReader(_GuardedFile(file, source), buffer_size=1 << 16)
    if source.stamp and stamp_of(location.info() or {}) != source.stamp:
        raise StepFailedError(f"{source.name} changed while it was being read.")


class _GuardedFile(io.RawIOBase):
    """Wraps a file, so that a read that fails or ends early raises one of the package's errors."""

    def __init__(self, file: IO[bytes], source: Source) -> None:
        self.file, self.source = file, source

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with _storage_faults(self.source):
            count = self.file.readinto(buffer)  # type: ignore[attr-defined]
            if not count and len(buffer) and self.file.tell() < (self.source.size or 0):
                raise OSError("the read was cut short")
        return count


@contextlib.contextmanager
def _storage_faults(source: Source) -> Iterator[None]:
    """Turns a filesystem's errors into the package's, with a message that names the source."""
    try:
        yield
    except PermissionError:
        raise InvalidDataError(f"{source.name}: permission denied. Check its rights and your credentials.") from None
    except Exception as error:
        problem = str(error).replace(source.url, source.name)
        raise StepFailedError(f"{source.name} could not be read: {type(error).__name__}: {problem}") from None


def _readable_matches(pattern: Location, excluded: set[str], outside: Location | None) -> list[Match]:
    """The pattern's files that are to be read. Raises if it names none, or reaches something that cannot be read."""
    if not (matches := match(pattern)):
        advice = pattern.missing_bucket() or _WHERE_PATHS_START
        raise InvalidDataError(f"{shown(pattern.url)}: no such file. {advice}")
    if outside and not pattern.identity.startswith(f"{outside.identity}/"):
        own, own_real = f"{outside.identity}/", f"{os.path.realpath(outside.path)}/"
        matches = [item for item in matches if not item.location.identity.startswith(own)]
        matches = [item for item in matches if not (item.real_path or "").startswith(own_real)]
    matches = [item for item in matches if item.location.identity not in excluded]
    if refusal := next((item.refusal for item in matches if item.refusal), None):
        raise refusal
    if problems := [f"{shown(item.location.url)} {item.problem}." for item in matches if item.problem]:
        if len(problems) > 3:
            problems[3:] = [f"{len(problems) - 3:,} more cannot be read."]
        raise InvalidDataError("\n".join([*problems, "Mend each, or list it under data.exclude."]))
    return matches


def _image_folder(files: list[Source]) -> Source:
    """One source for all the images among these files."""
    images = [source for source in files if re.search(IMAGE_NAME, source.url)]
    # The source is the folder above the classes' folders, even if there is only one class.
    folder = "/".join(os.path.commonprefix([source.url.split("/")[:-2] for source in images]))  # noqa: RUF071
    if others := [source.url.removeprefix(f"{folder}/") for source in files if not re.search(IMAGE_NAME, source.url)]:
        log.info("%s: passing over %s, which are not named as images.", shown(folder), listed(others, limit=4))
    paths = [source.url.removeprefix(f"{folder}/") for source in images]
    return Source(url=folder, size=sum(source.size or 0 for source in images), stamp=None, images=paths)


def _partitions(path: str) -> dict[str, str]:
    """The columns that a path's folders give, such as {"year": "2024"} for `year=2024/part-0.parquet`."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def _natural_order(source: Source) -> list[str | int]:
    """A sort key that puts day-9 before day-10, and the files of a Delta table in the order of writing."""
    folder, _, name = source.url.rpartition("/")
    url = source.url if source.written is None else f"{folder}/{source.written}-{name}"
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", url))]
