"""Sums up segments of events in a time that hardly grows with their length, with a segment tree for each entity.

A node of the tree holds the summary of 1, 16, 256 or more consecutive events. A segment is covered by the fewest whole
nodes, whose summaries are merged. Nodes are counted from the entity's first event. So the order of each floating sum
follows from that entity's events up to the segment's end, and from nothing else.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.spec.durations import Times

_FAN_OUT = 16
_NODES_AT_ONCE = 16_384

State = tuple[Floats, ...]
"""The parts of a summary, such as a count and a mean. Each has a number for each piece."""


class Groups(NamedTuple):
    """Consecutive groups of pieces, none of which is empty."""

    starts: Indices
    sizes: Indices

    def reduce(self, operation: np.ufunc, pieces: Floats) -> Floats:
        return operation.reduceat(pieces, self.starts)

    def spread(self, groups: Floats) -> Floats:
        """For each piece, the number of its group."""
        return groups.repeat(self.sizes)


class Summary(ABC):
    """What is kept of some events, so that it can be merged with that of others. Equal ones share their nodes."""

    empty: ClassVar[tuple[float, ...]]
    """The state of no events."""

    @abstractmethod
    def of_events(self, positions: Indices) -> State:
        """The state of each single event, in new arrays."""

    @abstractmethod
    def merge(self, state: State, groups: Groups) -> State:
        """The state of each group."""


class SegmentTrees:
    """The summaries of all whole nodes of a table's events, each kind from its first use on.

    Nodes of one size do not overlap, so each has a slot of its own at its first position divided by that size.
    """

    def __init__(self, origins: Indices) -> None:
        """`origins` has the position of each entity's first event, and then the number of events."""
        self._origins = origins
        longest, sizes = np.diff(origins).max(initial=0), [1]
        while sizes[-1] * _FAN_OUT <= longest:
            sizes.append(sizes[-1] * _FAN_OUT)
        self.sizes = np.array(sizes)
        """The events in a node of each level. Level 0 is the events themselves."""
        *offsets, self._slots = np.cumsum([0, 1, *(origins[-1] // self.sizes[1:] + 1)])
        self.offsets = np.array(offsets)
        """The first slot of each level. Slot 0 is the summary of no events."""
        self._states: dict[Summary, State] = {}

    def state(self, summary: Summary) -> State:
        """The summary in each slot."""
        if (state := self._states.get(summary)) is None:
            state = self._states[summary] = self._built(summary)
        return state

    def _built(self, summary: Summary) -> State:
        state = tuple(np.full(self._slots, part) for part in summary.empty)
        for level, size in enumerate(self.sizes[1:], 1):
            counts = np.diff(self._origins) // size
            firsts = self._origins[:-1].repeat(counts) + size * ranges(np.zeros_like(counts), counts)
            for start in range(0, len(firsts), _NODES_AT_ONCE):
                some = firsts[start : start + _NODES_AT_ONCE]
                below = (self.offsets[level - 1] + some[:, None] // self.sizes[level - 1] + np.arange(_FAN_OUT)).ravel()
                pieces = summary.of_events(below) if level == 1 else tuple(part[below] for part in state)
                groups = Groups(np.arange(len(some)) * _FAN_OUT, np.full(len(some), _FAN_OUT))
                for part, merged in zip(state, summary.merge(pieces, groups), strict=True):
                    part[self.offsets[level] + some // size] = merged
        return state


class Segments:
    """Segments of positions, each within one entity's events, and what has been computed of them."""

    def __init__(self, trees: SegmentTrees, origins: Indices, starts: Indices, stops: Indices) -> None:
        self.starts = starts
        self.stops = stops
        self._trees = trees
        self._origins = origins
        self._results: dict[Hashable, Any] = {}
        firsts, counts = _cover(trees.sizes, starts - origins, stops - origins)
        firsts += (trees.offsets + origins[:, None] // trees.sizes)[..., None]
        runs = len(starts), 2 * len(trees.sizes)
        # Each segment begins with the summary of no events, so that no group is empty.
        firsts = np.column_stack([np.zeros_like(starts), firsts.reshape(runs)])
        counts = np.column_stack([np.ones_like(starts), counts.reshape(runs)])
        is_node = np.ones(counts.shape, bool)
        is_node[:, 1:3] = False  # The two runs of level 0.
        pieces, sizes = ranges(firsts.ravel(), counts.ravel()), counts.sum(axis=1)
        self._groups = Groups(sizes.cumsum() - sizes, sizes)
        self._node_pieces = np.flatnonzero(is_node.repeat(counts.ravel()))
        self._slots = pieces[self._node_pieces]
        pieces[self._node_pieces] = 0
        self._positions = pieces

    def take(self, indices: Indices) -> "Segments":
        return Segments(self._trees, self._origins[indices], self.starts[indices], self.stops[indices])

    def merged(self, summary: Summary) -> State:
        """The summary of each segment."""
        if (merged := self._results.get(summary)) is None:
            nodes = self._trees.state(summary)
            if len(self._slots) == len(self._positions):
                state = tuple(part[self._slots] for part in nodes)
            else:
                state = summary.of_events(self._positions)
                for part, of_nodes in zip(state, nodes, strict=True):
                    part[self._node_pieces] = of_nodes[self._slots]
            merged = self._results[summary] = summary.merge(state, self._groups)
        return merged

    def reduce(self, reduction: Callable[..., Floats], *arguments: Hashable) -> Floats:
        """What a function of `reductions` gives for each segment."""
        if (result := self._results.get((reduction, arguments))) is None:
            result = self._results[reduction, arguments] = reduction(self, *arguments)
        return result


class Window(NamedTuple):
    """The events that count for each of some requests."""

    segments: Segments
    """They are shared with other windows."""
    indices: Indices
    """Each request's segment."""
    times: Times
    """Each request's time."""

    def alone(self) -> "Window":
        """The same window without the segments of the others, for work that grows with a segment's length."""
        own, indices = np.unique(self.indices, return_inverse=True)
        return Window(self.segments.take(own), indices, self.times)

    def reduce(self, reduction: Callable[..., Floats], *arguments: Hashable) -> Floats:
        """What a function of `reductions` gives for each request."""
        return self.segments.reduce(reduction, *arguments)[self.indices]


def ranges(starts: Indices, counts: Indices) -> Indices:
    """The ranges of these lengths from these starts, one after the other."""
    return (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())


def _cover(sizes: Indices, starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """The nodes that cover segments, as the first and the count of two runs on each level: [segments, levels, 2].

    The runs lie on either side of what the higher levels cover. Positions are counted from the entity's first event.
    """
    firsts = -(-starts[:, None] // sizes)
    ends = np.maximum(stops[:, None] // sizes, firsts)
    above_firsts, above_ends = -(-firsts // _FAN_OUT) * _FAN_OUT, ends // _FAN_OUT * _FAN_OUT
    is_covered = above_firsts < above_ends
    above_firsts, above_ends = np.where(is_covered, above_firsts, ends), np.where(is_covered, above_ends, ends)
    return np.stack([firsts, above_ends], -1), np.stack([above_firsts - firsts, ends - above_ends], -1)
