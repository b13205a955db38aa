"""The wavelet matrix, which answers questions about the order of any segment's numbers without reading them."""

import numpy as np

from prefect_tensorflow.schema.arrays import Indices, Mask


class WaveletMatrix:
    """Whole numbers from zero up to their count, as a row of bits for each binary digit, from the highest.

    From one row to the next the numbers are sorted, stably, by that digit. The numbers of a segment that share their
    digits so far are therefore a segment in every row, and a question takes one step for each row.

    Example:
        numbers = WaveletMatrix(np.array([5, 1, 4, 1]))
        starts, stops = np.array([0]), np.array([3])
        assert numbers.smallest(starts, stops, np.array([1])) == [4]
    """

    def __init__(self, numbers: Indices) -> None:
        self._rows: list[tuple[int, _Bits]] = []
        for digit in reversed(range(len(numbers).bit_length())):
            is_set = numbers & (1 << digit) > 0
            self._rows.append((1 << digit, _Bits(is_set)))
            numbers = np.concatenate([numbers.compress(~is_set), numbers.compress(is_set)])

    def count_below(self, starts: Indices, stops: Indices, limits: Indices) -> Indices:
        """How many numbers of each segment are below its limit."""
        segments, counts = np.stack([starts, stops]), np.zeros_like(starts)
        for value, bits in self._rows:
            zeros, ones = bits.divided(segments)
            is_set = limits & value > 0
            counts += (zeros[1] - zeros[0]) * is_set
            segments = np.where(is_set, ones, zeros)
        return counts

    def smallest(self, starts: Indices, stops: Indices, ranks: Indices) -> Indices:
        """The number that each segment has at a rank, counted from zero, when it is sorted."""
        segments, numbers = np.stack([starts, stops]), np.zeros_like(starts)
        for value, bits in self._rows:
            zeros, ones = bits.divided(segments)
            is_set = ranks >= zeros[1] - zeros[0]
            ranks = ranks - (zeros[1] - zeros[0]) * is_set
            numbers += value * is_set
            segments = np.where(is_set, ones, zeros)
        return numbers

    def counts(self, starts: Indices, stops: Indices) -> tuple[Indices, Indices, Indices]:
        """For each distinct number of each segment: the segment's index, the number, and how often it is there."""
        segments, owners, numbers = np.stack([starts, stops]), np.arange(len(starts)), np.zeros_like(starts)
        for value, bits in self._rows:
            segments = np.hstack(bits.divided(segments))
            kept = np.flatnonzero(segments[1] > segments[0])
            segments, owners, numbers = (
                segments[:, kept],
                np.tile(owners, 2)[kept],
                np.append(numbers, numbers + value)[kept],
            )
        return owners, numbers, segments[1] - segments[0]


class _Bits:
    """A row of bits in words of 32, with the number of ones before each word."""

    def __init__(self, bits: Mask) -> None:
        padded = np.append(bits, np.zeros(32 - len(bits) % 32, bool))
        self.words = np.packbits(padded, bitorder="little").view("<u4")
        self.ones_before = np.append(np.uint32(0), np.cumsum(np.bitwise_count(self.words), dtype=np.uint32))
        self.zeros = len(bits) - int(self.ones_before[-1])

    def divided(self, positions: Indices) -> tuple[Indices, Indices]:
        """Where positions lie in the next row: among the numbers that have a zero here, and among the others."""
        words = positions >> 5
        ones = self.ones_before[words] + np.bitwise_count(self.words[words] & ((1 << (positions & 31)) - 1))
        return positions - ones, ones.astype(np.int64) + self.zeros
