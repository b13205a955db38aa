"""The zone of a column's times, and the centuries of its two-digit years."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from support import inspect, spec_in, write_csv

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.reading import inspection, parsers
from prefect_tensorflow.reading.inference import sampling
from prefect_tensorflow.reading.inference.times import first_year_of_short
from prefect_tensorflow.reading.loop import read_memory
from prefect_tensorflow.reading.parsers.parsed import Notation
from prefect_tensorflow.reading.readers import base
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.spec.reading import Reading

LOCAL = Column(name="at", type="timestamp", has_local_times=True)
AFTERNOON = dt.datetime(2024, 6, 3, 14, tzinfo=dt.UTC)
WITH_OFFSETS = [
    pa.array(["2024-06-03T10:00:00-04:00"]),
    pa.array(["2024-06-03 19:30+0530"]),
    pa.array(["2024-06-03T16+02"]),
    pa.array(["3 June 2024 10:00 AM GMT-04"]),
    pa.array([AFTERNOON], pa.timestamp("ms", "Asia/Tokyo")),
    pa.array([AFTERNOON], pa.timestamp("ns", "-04:00")),
]


def file_of(folder, values):
    return write_csv(folder / "data.csv", {"at": values, "n": range(len(values))})


def inferred(folder, values, **field):
    data = {"train": [str(file_of(folder, values))], "fields": [{"column": "at", **field}]}
    return inspection.inspect(spec_in(folder, data=data).data)[1].columns[0]


def hours(values, column):
    return [moment and moment.hour for moment in parsers.parse(values, column, Notation()).values.to_pylist()]


@pytest.mark.parametrize("values", WITH_OFFSETS)
def test_an_offset_after_local_times_is_an_error_until_the_zone_is_named(values):
    parsed = parsers.parse(values, LOCAL, Notation())
    assert parsed.bad.all()
    assert "timezone in data.fields" in parsed.problem
    assert hours(values, LOCAL.replace(timezone="America/New_York")) == [10]
    assert hours(values, LOCAL.replace(has_local_times=False)) == [14]


def test_an_offset_of_zero_passes():
    assert hours(pa.array(["2024-06-03T14:00Z", "2024-06-03 14:00+00:00", "3 Jun 2024 14:00 UTC"]), LOCAL) == [14] * 3
    assert hours(pa.array([AFTERNOON, None]), LOCAL) == [14, None]


def test_a_named_zone_follows_summer_time_and_leaves_local_times_alone():
    values = pa.array(["2024-06-03T14:00Z", "2024-01-03T14:00Z", "2024-06-03 14:00", None, "soon"])
    assert hours(values, LOCAL.replace(timezone="Europe/Berlin")) == [16, 15, 14, None, None]


def test_an_offset_in_a_format_counts_too():
    column = LOCAL.replace(date_format="%d|%m|%Y %H %z")
    assert hours(pa.array(["03|06|2024 10 -0400", "03|06|2024 10 +0000"]), column) == [None, 10]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2024-06-03 10:00", "2024-06-04 11:00"], True),
        (["2024-06-03", "2024-06-04"], True),
        (["2024-06-03 10:00", "2024-06-03 10:00Z", "2024-06-03 10:00+02:00"], True),
        (["2024-06-03 10:00Z", "2024-06-03 11:00Z"], False),
        (["2024-06-03", "2024-06-03 10:00-04:00", "2024-06-03 10:00+02:00"], False),
    ],
)
def test_training_shows_whether_times_are_local(tmp_path, values, expected):
    assert inferred(tmp_path, values).has_local_times == expected


def test_an_unknown_zone_is_refused(tmp_path):
    with pytest.raises(InvalidSpecError, match="not a known time zone"):
        inferred(tmp_path, ["2024-06-03"], timezone="Eastern")


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (1940, 2005),
        (1930, 1960),
        (1955, 1955),
        (1927, 2026),
        (1965, 1975),
        (2019, 2024),
        (2026, 2040),
        (1998, 2035),
        (2027, 2056),
        (2030, 2050),
    ],
)
def test_short_years_get_the_centuries_that_keep_them_together(first, last):
    start = first_year_of_short(np.arange(first, last + 1) % 100, now=2026)
    assert start <= first
    assert last < start + 100


@pytest.mark.parametrize(
    ("form", "field"),
    [("%m/%d/%y", {}), ("%d.%m.%y 08:00", {}), ("%d-%b-%y", {}), ("%y%m%d", {"date_format": "%y%m%d"})],
)
def test_birth_years_are_in_the_past_even_in_a_sorted_file(tmp_path, monkeypatch, form, field):
    monkeypatch.setattr(sampling, "_ROWS_PER_FILE", 5)
    monkeypatch.setattr(base, "BATCH_BYTES", 200)
    years = list(range(1932, 2012))
    path = file_of(tmp_path, [dt.date(year, 3, 14).strftime(form) for year in years])
    assert [int(row["at"][:4]) for row in inspect(path, fields=[{"column": "at", **field}]).head] == years


def test_whole_years_show_the_centuries_of_short_ones(tmp_path):
    column = inferred(tmp_path, ["1931-03-14", "1970-03-14", "2004-03-14", "9999-12-31"])
    moments = parsers.parse(pa.array(["3/14/35", "3/14/04"]), column, Notation()).values.to_pylist()
    assert [moment.year for moment in moments] == [1935, 2004]


def test_the_spec_may_give_the_centuries(tmp_path):
    found = inspect(file_of(tmp_path, ["3/14/55"]), fields=[{"column": "at", "first_year": 2000}])
    assert found.head[0]["at"] == "2055-03-14T00:00:00"


@pytest.mark.parametrize(
    ("column", "values"),
    [
        *(
            (LOCAL.replace(date_order=order), ["01/02/2024", "13/02/2024", "02/13/2024", "02/14/2024", "24-01-05"])
            for order in (None, "day_first")
        ),
        (LOCAL, ["2024-06-03T10", "2024-06-03T10:00-04:00", "2024-06-03T10Z", "soon", "3 June 55"]),
        (Column(name="at", type="number"), ["1,234", "1.234", "1,5", "2,5", "1.5", "$1,234", "(3,21)", "1.234,5", "x"]),
    ],
)
def test_a_value_in_memory_is_read_as_it_would_be_alone(column, values):
    def read(texts):
        file = read_memory([{"at": text} for text in texts], Reading(), ["at"], {}, opens_paths=False)
        (rows,) = file.batches(Derivation([column]))
        reasons = dict(rows.rejections)
        return [reasons.get(line, value) for line, value in enumerate(rows.cells["at"].to_arrow().to_pylist(), 1)]

    assert read(values) == [read([value])[0] for value in values]
