"""Sends this package and the user's reader to a cluster's workers, inside the job.

Beam's own staging needs a folder that the job server and all workers share.
"""

import atexit
import importlib.metadata
import importlib.resources
import io
import pickle
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from prefect_tensorflow.execution import plugins
from prefect_tensorflow.spec.section import Custom
from prefect_tensorflow.storage.records import fingerprint_of


def build_wheel(folder: Path) -> Path:
    """Writes the wheel into `folder`, and returns its path.

    It is made of the imported package's files, because an installed package has no pyproject.toml to build from.
    """
    from distlib.wheel import Wheel  # Slow to import, and local runs do without it.

    distribution = importlib.metadata.distribution("prefect-tensorflow")
    package = Path(str(importlib.resources.files("prefect_tensorflow")))
    wheel = Wheel()
    wheel.name, wheel.version, wheel.dirname = package.name, distribution.version, str(folder)
    with tempfile.TemporaryDirectory() as contents:
        # `copyfile` drops the files' times, which in reproducible images are earlier than a zip file can hold.
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, Path(contents, package.name), ignore=ignored, copy_function=shutil.copyfile)
        dist_info = Path(contents, f"{wheel.name}-{wheel.version}.dist-info")
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(distribution.read_text("METADATA") or "", encoding="utf-8")
        return Path(wheel.build({"purelib": contents}, tags={"pyver": ["py3"]}))


def with_code(function: Callable[[bytes], None], wheel: Path, *readers: Custom | None) -> Callable[[bytes], None]:
    """The function in a form that a worker can load without having the package or the readers' files."""
    buffer = io.BytesIO(wheel.read_bytes())
    with zipfile.ZipFile(buffer, "a") as contents:
        for file in dict.fromkeys(file for reader in filter(None, readers) for file in plugins.files_of(reader)):
            contents.writestr(f"plugins{file}", Path(file).read_bytes())
        digest = fingerprint_of(sorted((member.filename, member.CRC) for member in contents.infolist()))
    archive, pickled = buffer.getvalue(), pickle.dumps(function)

    # Beam pickles an inner function by value. It may use only the standard library until the code is unpacked.
    def call(element: bytes) -> None:
        if not (folder := next((entry for entry in sys.path if entry.endswith(digest)), None)):
            folder = tempfile.mkdtemp(prefix="prefect-tf-", suffix=digest)
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
            # A worker that has loaded the package keeps to that copy, and so to that copy's version number.
            sys.path.insert(len(sys.path) if "prefect_tensorflow" in sys.modules else 0, folder)
        from prefect_tensorflow.execution.plugins import copies_in

        with copies_in(Path(folder, "plugins")):
            pickle.loads(pickled)(element)

    return call
