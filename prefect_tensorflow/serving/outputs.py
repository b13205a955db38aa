"""Protects what lies at the place of a file of predictions.

`predict` replaces only an earlier output, and only with a good one. An earlier output is known by its content, so it
does not matter which model, root or release wrote it.
"""

import re
from collections.abc import Iterable

import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.serving.tables import first_rows
from prefect_tensorflow.spec.paths import shown
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import Record

TOLERATED_BAD_ROWS = 5
"""So many bad rows never fail a prediction, however small its input is."""

_PREDICTION = re.compile(r"(.+/)?prediction", re.DOTALL)
_BESIDE_PREDICTION = re.compile(r".+/.+|probability_.*|lower|upper|known_words|(vector|reason|effect)_\d+", re.DOTALL)
_PLACE_OF_ERROR = re.compile(r", \w+ \d+: ")


class BadRows(Record):
    """The rows that could not be scored for one reason."""

    reason: str
    """It quotes no value, since it may be logged."""
    count: int
    first: str
    """The file and the line of the first of them."""


def check_replaceable(output: Location, schema: pa.Schema) -> None:
    """Raises if there is a file at `output` that is neither empty nor an earlier output.

    `schema` is that of the predictions that are to be written.
    """
    info = output.info()
    if info and info["size"] and not _holds_predictions(output, schema):
        raise InvalidSpecError(
            f"output: {shown(output.url)} exists, and is not an earlier output of predict. "
            "Choose another name, or replace it with --overwrite (overwrite=True in a flow)."
        )


def check_bad_rows(bad: Iterable[BadRows], rejected: int, rows: int, max_bad_fraction: float) -> None:
    """Raises, with the commonest reasons, if too many of the rows could not be scored."""
    if rejected <= max(max_bad_fraction * rows, TOLERATED_BAD_ROWS):
        return
    by_reason: dict[str, BadRows] = {}
    for found in bad:
        earlier = by_reason.get(found.reason)
        by_reason[found.reason] = earlier.replace(count=earlier.count + found.count) if earlier else found
    lines = [f"{rejected:,} of {rows:,} rows are bad, and data.max_bad_fraction is {max_bad_fraction:g}."]
    for found in sorted(by_reason.values(), key=lambda found: -found.count)[:3]:
        others = f" (and {found.count - 1:,} more)" if found.count > 1 else ""
        lines.append(f"{found.first}{others}: {found.reason}")
    lines.append(
        "Nothing was written. Correct the input, or pass --set data.max_bad_fraction=1 to get the other rows' "
        "predictions and each bad row's reason."
    )
    raise InvalidDataError("\n".join(lines))


def _holds_predictions(file: Location, schema: pa.Schema) -> bool:
    """Whether the file has the columns of predictions, after any kept ones, and errors as `predict` words them."""
    if not (start := first_rows(file)):
        return False
    names, rows = start
    if not names:  # Compressed JSON Lines without a row.
        return not rows
    first = next((index for index, name in enumerate(names) if _PREDICTION.fullmatch(name)), None)
    if first is None or names[-1] != "error":
        return False
    # A kept column may itself be named like a prediction, so all that this run keeps is allowed too.
    if not all(name in schema.names or _BESIDE_PREDICTION.fullmatch(name) for name in names[first + 1 : -1]):
        return False
    # In a user's own table, "error" is more likely a difference from the truth.
    return all(_PLACE_OF_ERROR.search(str(row["error"])) for row in rows if row.get("error") not in (None, ""))
