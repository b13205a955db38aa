"""Loads the user's own classes, and fingerprints their source so that an edit is noticed."""

import contextlib
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from prefect_tensorflow import plugins
from prefect_tensorflow.errors import InvalidSpecError, PrefectTensorFlowError, quoted, suggestion
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.runs import RunContext
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import METRICS
from prefect_tensorflow.spec.section import Custom
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.locations import stamp_of
from prefect_tensorflow.storage.records import Record, digest_of, fingerprint_of

_CHECK = ChildFunction("prefect_tensorflow.execution.plugins:check", uses_tensorflow=False)

_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w[\w.]*)", re.MULTILINE)

_loaded_files: set[str] = set()
"""The files of the plug-ins that this process has loaded, by which their frames are found in a traceback."""
_importing = threading.RLock()
"""A Beam worker has several threads, and none may see a module that another has only half run."""
_copies: ContextVar[Path] = ContextVar("prefect_tensorflow_plugin_copies", default=Path("/"))


class Plugins(Record):
    """What the flow's process knows of the spec's plug-ins, without importing them."""

    sources: dict[str, str] = {}
    """For each plug-in's place in the spec, a fingerprint of its module and of the user's modules that it imports."""
    metrics: list[str] = []
    """The names of the custom metrics."""

    def sources_under(self, *keys: str) -> dict[str, str]:
        """The fingerprints of the plug-ins under these keys of the spec, such as `train.hooks`."""
        return {place: source for place, source in self.sources.items() if place.startswith(keys)}


def inspect_plugins(run: RunContext) -> Plugins:
    """Checks the spec's plug-ins, in a child since they may import anything. The result is reused until an edit."""
    if not (named := _plugins_in(run.spec)):
        return Plugins()
    entry = Entry(workspace=run.workspace, kind="plugins", inputs={place: custom for place, custom, _ in named})
    return entry.load(Plugins) or Plugins.model_validate(run.call(_CHECK, spec=run.spec, entry=entry))


def check(spec: Spec, entry: Entry) -> Plugins:
    """Loads each plug-in, and commits what it found to the entry. This is the child's half of `inspect_plugins`."""
    sources, watched = {}, set()
    metrics: list[str] = []
    for place, custom, base in _plugins_in(spec):
        plugin = load(custom, base, place)
        module = sys.modules[type(plugin).__module__]
        files = _source_files(module.__file__ or "", module, set())
        sources[place] = fingerprint_of(sorted(digest_of(Path(file).read_bytes()) for file in files))
        watched.update(files)
        if base is plugins.CustomMetric:
            name = getattr(plugin, "name", None)
            if not isinstance(name, str) or name in (*METRICS, *metrics):
                raise InvalidSpecError(f"{place}: give {type(plugin).__name__} a `name` that no other metric has.")
            metrics.append(name)
    stamps = {file: stamp_of(entry.workspace.locate(file).info() or {}) for file in watched}
    return entry.attempt().commit(Plugins(sources=sources, metrics=metrics), outside=stamps)


def load(custom: Custom, base: type, place: str) -> Any:
    """An instance of the class that `custom` names, which must derive from `base`. `place` is its key in the spec."""
    module_name, _, name = custom.class_.rpartition(":")
    try:
        module = _import(module_name)
    except Exception as error:
        advice = "Put the module beside the spec, or install it where the steps run."
        raise InvalidSpecError(f"{place}: {module_name} cannot be imported ({_describe(error)}). {advice}") from None
    _loaded_files.add(module.__file__ or "")
    plugin_class = getattr(module, name, None)
    if plugin_class is None:
        classes = [key for key, value in vars(module).items() if inspect.isclass(value) and value is not base]
        raise InvalidSpecError(f"{place}: {module_name} has no class {quoted(name)}. {suggestion(name, classes)}")
    if not (inspect.isclass(plugin_class) and issubclass(plugin_class, base)):
        raise InvalidSpecError(f"{place}: {name} must be a subclass of prefect_tensorflow.{base.__name__}.")
    try:
        return plugin_class(**custom.params)
    except Exception as error:
        raise InvalidSpecError(f"{place}: {name} cannot be made from its params ({_describe(error)}).") from None


def files_of(custom: Custom) -> set[str]:
    """The files of a plug-in that is named by its path, and of the user's modules that it imports."""
    name = custom.class_.rpartition(":")[0]
    return _source_files(name, _import(name), set()) if name.endswith(".py") else set()


@contextlib.contextmanager
def copies_in(folder: Path) -> Iterator[None]:
    """Inside, a plug-in's file is read from the same path under the folder. This is for a cluster's workers."""
    token = _copies.set(folder)
    try:
        yield
    finally:
        _copies.reset(token)


@contextlib.contextmanager
def explaining_errors() -> Iterator[None]:
    """Turns an error in a plug-in's code into an `InvalidSpecError` with its line. I/O and memory errors pass."""
    try:
        yield
    except (PrefectTensorFlowError, OSError, MemoryError):
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _loaded_files]
        if not frames:
            raise
        raise InvalidSpecError(f"{frames[-1].filename}, line {frames[-1].lineno}: {_describe(error)}") from None


def _plugins_in(spec: Spec) -> list[tuple[str, Custom, type]]:
    """For each plug-in of the spec: its place there, its settings, and the base class that it must have."""
    named: list[tuple[str, object, type]] = [
        ("data.reader", spec.data.reader, plugins.CustomReader),
        *((f"data.related[{i}].reader", t.reader, plugins.CustomReader) for i, t in enumerate(spec.data.related)),
        ("model", spec.model, plugins.CustomModel),
        *((f"train.hooks[{i}]", hook, plugins.TrainingHook) for i, hook in enumerate(spec.train.hooks)),
        *((f"evaluate.metrics[{i}]", metric, plugins.CustomMetric) for i, metric in enumerate(spec.evaluate.metrics)),
        *((f"evaluate.hooks[{i}]", hook, plugins.EvaluationHook) for i, hook in enumerate(spec.evaluate.hooks)),
    ]
    return [(place, custom, base) for place, custom, base in named if isinstance(custom, Custom)]


def _import(name: str) -> ModuleType:
    """The module with this name, or with this path if it ends in .py."""
    if not name.endswith(".py"):
        return importlib.import_module(name)
    file = _copies.get() / Path(name).absolute().relative_to("/")
    source = file.read_bytes()
    # Under a name of its own, so that a file such as models.py neither shadows a package nor is mistaken for one.
    unique = f"{file.stem}_{digest_of(bytes(file) + source)[:12]}"
    with _importing:
        if unique not in sys.modules:
            sys.path.append(str(file.parent))  # For the modules beside it.
            module = sys.modules[unique] = ModuleType(unique)
            module.__file__ = name
            try:
                # Not through importlib, whose bytecode cache can miss an edit made within the same second.
                exec(compile(source, name, "exec"), vars(module))
            except BaseException:
                del sys.modules[unique]
                raise
        return sys.modules[unique]


def _source_files(file: str, module: ModuleType | None, found: set[str]) -> set[str]:
    """The file, and those of the user's modules that it imports, also inside functions that have not run yet."""
    found.add(file)
    members = list(vars(module).values()) if module else []
    imported = {getattr(owner, "__file__", None): owner for owner in map(inspect.getmodule, members)}
    for name in _IMPORT.findall(Path(file).read_text(errors="replace")):
        with contextlib.suppress(ImportError, ValueError):
            imported.setdefault(getattr(importlib.util.find_spec(name), "origin", None), sys.modules.get(name))
    for path, other in imported.items():
        if path and path not in found and _is_users_source(path):
            _source_files(path, other, found)
    return found


def _is_users_source(path: str) -> bool:
    libraries = (sysconfig.get_path("stdlib"), sys.prefix, str(Path(plugins.__file__).parent))
    return path.endswith(".py") and not path.startswith(libraries) and "site-packages" not in path


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:1000]}"
