"""The errors that users see, and helpers for wording them."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefect_tensorflow.results import RunResult, Status


class PrefectTensorFlowError(Exception):
    """Base of every error raised on purpose. Its message is written for the user."""

    result: RunResult | None = None
    """How far the run got, when the error ended a training flow."""


class InvalidInputError(PrefectTensorFlowError):
    """Bad input. Trying again cannot help: the spec or the data has to change."""


class InvalidSpecError(InvalidInputError):
    """The spec is malformed, or asks for something that cannot work."""


class TrainingFailedError(InvalidSpecError):
    """A training diverged, or did not fit on its device. In a search, that ends only the trial."""


class UnreadableRecordError(InvalidSpecError):
    """A stored version, schema or lease is damaged, missing or from a newer release."""


class InvalidDataError(InvalidInputError):
    """The data cannot be read, or cannot be learned from."""


class RejectedError(PrefectTensorFlowError):
    """A data check or a gate stopped the run."""


class BusyError(PrefectTensorFlowError):
    """Another run holds the right to write."""


class LeaseError(PrefectTensorFlowError):
    """This run has lost the right to write, or a run that hangs holds it. A retry of the step cannot help."""


class StepFailedError(PrefectTensorFlowError):
    """A fault of the machine or the network. Steps retry these."""


def status_after(error: BaseException | None) -> Status:
    """The status of a run or a command that this error has ended."""
    kinds: dict[type, Status] = {InvalidInputError: "invalid", RejectedError: "rejected", BusyError: "skipped"}
    return next((status for kind, status in kinds.items() if isinstance(error, kind)), "failed")


def error_named(name: str, message: str) -> PrefectTensorFlowError:
    """Rebuilds an error that crossed a process boundary as text."""
    invalid = (InvalidSpecError, TrainingFailedError, UnreadableRecordError, InvalidDataError)
    kinds = (*invalid, RejectedError, BusyError, LeaseError)
    return {kind.__name__: kind for kind in kinds}.get(name, StepFailedError)(message)


def quoted(value: object, limit: int = 60) -> str:
    """A user's text as a message shows it: short, on one line, and free of control characters."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if len(text) > limit:
        text = text[:limit] + "…"
    return printable(json.dumps(text, ensure_ascii=False))


def printable(text: str) -> str:
    """The text with an escape sequence in place of each character that cannot be printed."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listed(values: Iterable[object], limit: int = 12, width: int = 60) -> str:
    """Several of the user's names or values, cut short when there are many."""
    values = list(values)
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(quoted(value, width) for value in values[:limit]) + more


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to a wrong one, or else lists the valid names."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {quoted(by_lower_case[nearest[0]])}?"
    return f"Choose from {listed(by_lower_case.values(), limit=25)}."


def share_in_words(share: float) -> str:
    """A share as a percentage. It is rounded down, so that 100% means all."""
    return f"{math.floor(round(1000 * share, 6)) / 10:g}%"
