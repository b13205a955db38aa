"""Admits one writer at a time, across machines.

Each lease is a numbered file, and the highest number holds. Taking a lease means creating the next file, which only
one contender can do. No step compares two machines' clocks: a holder on another machine counts as dead when its
heartbeat stops. An empty file `<number>.used` lies beside the lease, so that numbers never repeat after a user has
deleted a damaged lease.
"""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

import psutil

from prefect_tensorflow.errors import BusyError, InvalidSpecError, LeaseError
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Document

FOLDER = "lease"
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 20.0

log = logging.getLogger(__name__)

_released_tokens: set[str] = set()
"""The tokens of leases that this process has released, in case storage was down when it tried to write that."""


class Holder(Document):
    """The content of a lease file: which process holds the lease, and whether it still does."""

    token: str
    """A random id of this one holding."""
    host: str
    """The host's name, for messages."""
    machine: str
    """Equal for two processes that can see each other by process id."""
    pid: int
    started: float
    """When the process started, in seconds after boot."""
    beats: int = 0
    """The number of heartbeats so far."""
    released: bool = False


@contextlib.contextmanager
def hold(folder: Location, given_up: Holder | None = None) -> Iterator[int]:
    """Holds the lease and yields its number. Raises `BusyError` if another run has it, or `LeaseError` if it hangs.

    A holder that the caller has `given_up` is not waited for, unless it has shown a sign of life since.
    """
    holder = Holder(
        token=uuid.uuid4().hex,
        host=socket.gethostname(),
        machine=_machine(),
        pid=os.getpid(),
        started=_started(psutil.Process()),
    )
    number = _take(folder, holder, given_up)
    file = _file(folder, number)
    done = threading.Event()

    def beat() -> None:
        beats = 0
        while not done.wait(HEARTBEAT_SECONDS):
            beats += 1
            # A missed beat does no harm: should another run take over, the next commit finds out.
            with contextlib.suppress(Exception):
                file.write(holder.replace(beats=beats).encoded(), durable=False)

    heartbeat = threading.Thread(target=beat, daemon=True, name="lease heartbeat")
    heartbeat.start()
    try:
        yield number
    finally:
        done.set()
        heartbeat.join(HEARTBEAT_SECONDS)
        _release(file, holder)


def latest_number(folder: Location) -> int:
    """The number of the latest lease, or 0 if there is none."""
    return max(_numbers(folder), default=0)


def newest(folder: Location) -> tuple[int, Holder | None]:
    """The number of the latest lease, or 0 if there is none, and its holder."""
    number = latest_number(folder)
    return number, _read(_file(folder, number))


def check(folder: Location, number: int) -> None:
    """Raises unless the lease with this number is the latest."""
    highest = latest_number(folder)
    if highest > number:
        raise LeaseError(
            f"Another run took over {folder.parent.url} while this one was out of reach, so this one has stopped. "
            "Run it again when the other has ended."
        )
    if highest < number:
        raise InvalidSpecError(
            f"root: {socket.gethostname()} does not see the run's lease in {folder.url}. If it was deleted, run again. "
            "Every worker must reach the same root: use a bucket, or a folder that is mounted on all of them."
        )


def _take(folder: Location, holder: Holder, given_up: Holder | None) -> int:
    """Creates the next lease file and returns its number. Raises `BusyError` if another run is in the way."""
    earlier = _numbers(folder)
    last = max(earlier, default=0)
    if last and (other := _live_holder(_file(folder, last), given_up)):
        raise BusyError(f"Another run (process {other.pid} on {other.host}) is writing to {folder.parent.url}.")
    number = last + 1
    # The listing guards against a contender so slow that its number has been used and removed meanwhile.
    if not _file(folder, number).create(holder.encoded()) or latest_number(folder) != number:
        raise BusyError(f"Another run has just started writing to {folder.parent.url}.")
    try:
        # On a store that can create a file exclusively, creating it again must fail.
        if not folder.is_local and _file(folder, number).create(holder.encoded()):
            raise InvalidSpecError(
                f"root: the store of {folder.parent.url} ignores conditional writes, so two runs could overwrite each "
                "other's models. Upgrade the store, or use another root."
            )
        # The lease must also be had on a disk that is nearly full, so that `clean` can run there.
        with contextlib.suppress(OSError):
            _used_mark(folder, number).write(b"", durable=False)
        for old in earlier:
            _file(folder, old).remove()
            _used_mark(folder, old).remove()
    except BaseException:
        _release(_file(folder, number), holder)
        raise
    return number


def _release(file: Location, holder: Holder) -> None:
    _released_tokens.add(holder.token)
    with contextlib.suppress(Exception):
        file.write(holder.replace(released=True).encoded())


def _read(file: Location) -> Holder | None:
    return Holder.read(file, "Make sure that no run is writing to this root, then delete the file and run again.")


def _live_holder(file: Location, given_up: Holder | None) -> Holder | None:
    """The lease's holder if it is still at work, which takes waiting for a heartbeat.

    Raises `LeaseError` for a holder on this machine that neither ends nor beats.
    """
    holder = _read(file)
    if holder is None or holder == given_up or holder.released or holder.token in _released_tokens:
        return None
    is_here = holder.machine == _machine()
    if is_here and not _is_running(holder):
        return None
    if is_here and holder.pid == os.getpid():
        return holder
    log.info("Checking whether the run on %s is still alive (%.0f s at most).", holder.host, SILENCE_SECONDS)
    deadline = time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if (latest := _read(file)) != holder:
            return None if latest and latest.released else holder
        if is_here and not _is_running(holder):
            return None
    if is_here:
        raise LeaseError(
            f"Process {holder.pid} on {holder.host} holds {file.url}, and has shown no sign of life for "
            f"{SILENCE_SECONDS:.0f} s. It is stopped or hangs. Let it go on, or end it with `kill -9 {holder.pid}`, "
            "and run again."
        )
    return None


def _is_running(holder: Holder) -> bool:
    try:
        process = psutil.Process(holder.pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(_started(process) - holder.started) < 2
    except psutil.NoSuchProcess:
        return False


def _started(process: psutil.Process) -> float:
    """The process's start in seconds after boot, which tells it from a later one with the same id.

    Unlike the time of day, it stays the same when the clock is set.
    """
    return process.create_time() - psutil.boot_time()


def _machine() -> str:
    """An id of this boot and process namespace. Containers on one host can differ in the latter."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{socket.gethostname()} {psutil.boot_time():.0f}"


def _file(folder: Location, number: int) -> Location:
    return folder / f"{number}.json"


def _used_mark(folder: Location, number: int) -> Location:
    return folder / f"{number}.used"


def _numbers(folder: Location) -> set[int]:
    """The numbers of the leases in the folder."""
    stems = (file.name.removesuffix(".json").removesuffix(".used") for file in folder.children())
    return {int(stem) for stem in stems if stem.isdecimal()}
