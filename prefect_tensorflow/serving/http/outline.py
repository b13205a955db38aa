"""Finds the structure of a JSON text without building its values.

Parsing 16 MB of `[]` makes five million objects, and holds the interpreter's lock for seconds. The outline takes a few
passes of NumPy, so a body can be measured, and its unused parts dropped, before `json` sees it.
"""

from collections.abc import Iterator

import numpy as np

_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


class Outline:
    """How deeply each byte of a JSON text in UTF-8 is nested. It does not check that the text is valid.

    In `{"a": [1, 2]}`, the key has depth 1, and the comma has depth 2.
    """

    def __init__(self, text: bytes | bytearray) -> None:
        # Once the escapes are blanked out, every quote starts or ends a string.
        self._text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        codes = np.frombuffer(self._text, np.uint8)
        self._codes = np.where(np.logical_xor.accumulate(codes == ord('"')), 0, codes)
        # The sum moves in steps of one, so it shows a depth of 127 before it overflows.
        self._depths = np.cumsum(_DEPTH_CHANGE[self._codes], dtype=np.int8)

    @property
    def depth(self) -> int:
        """The greatest depth, up to 127."""
        return int(self._depths.max(initial=0))

    def commas(self, depth: int) -> np.ndarray:
        """The positions of the commas at this depth."""
        return np.flatnonzero((self._codes == ord(",")) & (self._depths == depth))

    def items_in(self, part: slice) -> int:
        """How many items a list or an object has at all its levels. An empty one counts as having one."""
        codes = self._codes[part].tobytes()
        return sum(map(codes.count, b",[{"))

    def members(self, depth: int) -> Iterator[tuple[slice | None, slice]]:
        """Where each list or object at this depth lies, after where its key lies, if it has one."""
        is_inside = np.concatenate([[False], self._depths >= depth, [False]])
        edges, previous = np.flatnonzero(is_inside[1:] != is_inside[:-1]), 0
        for start, last in zip(map(int, edges[::2]), map(int, edges[1::2]), strict=True):
            key_last = self._text.rfind(b'"', previous, start)
            key_start = self._text.rfind(b'"', previous, max(key_last, 0))
            yield slice(key_start, key_last + 1) if key_start >= 0 else None, slice(start, last + 1)
            previous = last
