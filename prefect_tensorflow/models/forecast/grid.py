"""Lays raw rows out by series and period, and cuts windows from them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.encoders.timestamp import calendar_parts
from prefect_tensorflow.features.records import Raw, clean_numbers, clean_texts
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.plan import Covariate, Role, SeriesPlan
from prefect_tensorflow.series.table import NEVER
from prefect_tensorflow.sql.graph import dates

_MOST_DEVIATIONS = 20.0


class Contexts(NamedTuple):
    """What some windows know. Covariates are *channels*: standardised numbers and flags."""

    targets: tf.Tensor
    """[windows, context] in 64 bits, ending with the origin, and with NaN for a missing value."""
    known: tf.Tensor
    """[windows, context + horizon, channels], with NaN for a missing value."""
    past: tf.Tensor
    """[windows, context, channels], likewise."""
    static: tf.Tensor
    """[windows, channels]"""
    times: tf.Tensor
    """[windows]: the time of the origin."""


class Grid:
    """A batch of raw rows, with a *cell* for each period of each series. The series are in order of appearance."""

    def __init__(self, raw: Raw, plan: SeriesPlan, is_whole: bool = False) -> None:
        """Unless it `is_whole`, only the periods that are needed to forecast from each series' `origins` have cells."""
        self.plan = plan
        times = _times(raw[plan.time.name], plan)
        targets = clean_numbers(raw[plan.target.name], plan.target)
        self._series, self.count = _series(raw, plan.entity, tf.size(times))
        distinct, codes = tf.unique(times)
        periods = tf.gather(tf.cast(plan.frequency.periods_of(distinct), tf.int64), codes)

        has_target = tf.math.is_finite(targets)
        last = self._largest(tf.where(has_target, periods, NEVER))
        future = -self._largest(tf.where(periods > tf.gather(last, self._series), -periods, NEVER))
        self.origins = tf.where(future == -NEVER, last, future - 1)
        """The period before each series' first row after its last target, or else that of its last target."""
        self.first_rows = -self._largest(-tf.range(tf.size(times)))
        self.mean_targets = self._mean(targets, self._series, self.count)

        self._first = -self._largest(-periods)
        self._low = self._first if is_whole else tf.maximum(self._first, self.origins - plan.context + 1)
        self._high = self._largest(periods) if is_whole else self.origins + plan.horizon
        sizes = self._high - self._low + 1
        self._starts, self._size = tf.cumsum(sizes, exclusive=True), tf.reduce_sum(sizes)
        cells = self._cells(self._series, periods, outside=-1)
        rows_in_cell = tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, self._size + 1)
        is_repeat = (tf.gather(rows_in_cell, tf.maximum(cells, 0)) > 1) & (cells >= 0)
        with tf.control_dependencies([_refusing_repeats(raw[plan.time.name], times, is_repeat, plan)]):
            self._has_row = rows_in_cell > 0

        self._targets = self._mean(targets, cells, self._size + 1)
        self._known = self._mean(self._channels(raw, "known"), cells, self._size + 1)
        self._past = self._mean(self._channels(raw, "past"), cells, self._size + 1)
        self._static = self._mean(self._channels(raw, "static"), tf.where(has_target, self._series, -1), self.count)
        # Other times are counted from that of the series' latest row with a target, or else of its first row.
        is_anchor = periods == tf.gather(tf.where(last == NEVER, self._first, last), self._series)
        self._anchor_times = self._largest(tf.where(is_anchor, times, -np.inf))
        self._anchors = tf.cast(plan.frequency.periods_of(self._anchor_times), tf.int64)

    def contexts(self, series: tf.Tensor, origins: tf.Tensor) -> Contexts:
        """Returns what these series knew at these origins. Of any later period, that is only the known columns."""
        plan = self.plan
        periods = origins[:, None] + tf.range(1 - plan.context, plan.horizon + 1, dtype=tf.int64)
        cells = self._cells(series[:, None], periods, outside=self._size)
        history = cells[:, : plan.context]
        targets = tf.gather(self._targets, history)
        if plan.gaps == "zero":
            has_begun = periods[:, : plan.context] >= tf.gather(self._first, series)[:, None]
            targets = tf.where(has_begun & ~tf.gather(self._has_row, history), tf.zeros_like(targets), targets)
        steps_back = tf.cast(origins - tf.gather(self._anchors, series), tf.float64)
        return Contexts(
            targets=targets,
            known=tf.gather(self._known, cells),
            past=tf.gather(self._past, history),
            static=tf.gather(self._static, series),
            times=plan.frequency.later(tf.gather(self._anchor_times, series), steps_back),
        )

    def _cells(self, series: tf.Tensor, periods: tf.Tensor, outside: tf.Tensor | int) -> tf.Tensor:
        low, high, starts = (tf.gather(each, series) for each in (self._low, self._high, self._starts))
        return tf.where((low <= periods) & (periods <= high), starts + periods - low, tf.cast(outside, tf.int64))

    def _largest(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the largest value among each series' rows."""
        return tf.math.unsorted_segment_max(values, self._series, self.count)

    @staticmethod
    def _mean(values: tf.Tensor, groups: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Returns the mean of the values in each group, with NaN where it has none. A negative group is none."""
        is_present = tf.math.is_finite(values)
        parts = tf.where(is_present, values, tf.zeros_like(values)), tf.cast(is_present, values.dtype)
        sums, counts = (tf.math.unsorted_segment_sum(part, groups, count) for part in parts)
        return sums / counts

    def _channels(self, raw: Raw, role: Role) -> tf.Tensor:
        """Returns the rows' covariates of one role, as [rows, channels]. In 64 bits, a constant's mean is exact."""
        none = tf.zeros([tf.size(self._series), 0], tf.float64)
        return tf.concat([none, *(_encoded(raw[each.column.name], each) for each in self.plan.with_role(role))], axis=1)


def _encoded(values: tf.Tensor, covariate: Covariate) -> tf.Tensor:
    """Returns a covariate's channels. An empty value that is usual is one like any other, and not NaN."""
    column, missing = covariate.column, tf.constant(np.nan, tf.float64)
    if column.type == "number":
        numbers = (clean_numbers(values, column)[:, None] - covariate.mean) / covariate.deviation
        is_empty = tf.math.is_nan(numbers)
        numbers = tf.where(is_empty, missing, tf.clip_by_value(numbers, -_MOST_DEVIATIONS, _MOST_DEVIATIONS))
        if covariate.may_be_empty and covariate.role == "known":
            return tf.concat([tf.where(is_empty, tf.zeros_like(numbers), numbers), tf.cast(is_empty, tf.float64)], 1)
        return numbers
    distinct, codes = tf.unique(values)
    texts = clean_texts(distinct, column)[:, None]
    # The first flag stands for any value, also a rare one or one that is new.
    flags = tf.cast(tf.concat([texts != "", texts == tf.constant(covariate.values, tf.string)], axis=1), tf.float64)
    is_usual = covariate.may_be_empty and covariate.role != "static"
    return tf.gather(flags if is_usual else tf.where(texts == "", missing, flags), codes)


def _series(raw: Raw, entity: list[Column], rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the number of each row's series, and how many there are."""
    series, count = tf.zeros([rows], tf.int32), tf.minimum(rows, 1)
    for column in entity:
        distinct, codes = tf.unique(raw[column.name])
        names, name_codes = tf.unique(clean_texts(distinct, column), tf.int64)
        joint, series = tf.unique(tf.cast(series, tf.int64) * tf.size(names, tf.int64) + tf.gather(name_codes, codes))
        count = tf.size(joint)
    return series, count


def _times(values: tf.Tensor, plan: SeriesPlan) -> tf.Tensor:
    """Returns the rows' times as numbers, and fails for one that is missing or has no period."""
    distinct, codes = tf.unique(values)
    if plan.frequency.is_of_dates:
        texts = clean_texts(distinct, plan.time)
        times = tf.cast(calendar_parts(texts, plan.time.name)["time"] + dates.seconds_of_iso(texts), tf.float64)
        is_valid = (texts != "") & plan.frequency.is_on_calendar(times)
    else:
        times = clean_numbers(distinct, plan.time)
        is_valid = tf.math.is_finite(times)
    problem = [f"Column {quoted(plan.time.name)} takes a time on the series' calendar, not:", distinct[~is_valid]]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(is_valid), problem)]):
        return tf.gather(times, codes)


def _refusing_repeats(sent: tf.Tensor, times: tf.Tensor, is_repeat: tf.Tensor, plan: SeriesPlan) -> tf.Operation:
    """Fails for rows that share a series and a period, unless clocks repeat their hour."""
    refused = sent[is_repeat][~plan.frequency.may_repeat(times[is_repeat])]
    problem = ["A series has two rows for one period. Add them up first. Their times:", refused]
    return tf.debugging.Assert(tf.size(refused) == 0, problem)
