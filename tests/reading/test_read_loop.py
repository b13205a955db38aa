"""The read loop, and the reports that it gives."""

import numpy as np
import pytest
from support import write_csv

from prefect_tensorflow import InvalidDataError
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage import sources

AGES = Derivation([Column(name="age", type="number")])


def report_of(path, ages, derivation=AGES, on_batch=lambda rows: None):
    (source,) = sources.find([str(write_csv(path, {"age": ages, "plan": ["pro"] * len(ages)}))], {})
    with read(source, {}, Reading(), ["age"]) as file:
        for rows in file.batches(derivation):
            on_batch(rows)
    return file.report()


def test_the_merged_reports_of_two_halves_count_what_that_of_the_whole_does(tmp_path):
    first, second = [1, "old", 3], ["young", 5.5, ""]
    merged = ReadReport.merge([report_of(tmp_path / "a.csv", first), report_of(tmp_path / "b.csv", second)])
    whole = report_of(tmp_path / "c.csv", first + second)
    assert whole.accepted == 4
    assert whole.reasons == {'the value in column "age" is not a number': (2, 3)}
    alike = {"accepted", "rejected", "filtered", "columns", "reasons", "parse_counts", "notes"}
    assert merged.model_dump(include=alike) == whole.model_dump(include=alike)
    assert ReadReport.model_validate_json(merged.model_dump_json()) == merged


def test_the_report_counts_the_rows_that_the_caller_rejects(tmp_path):
    def reject_last(rows):
        rows.reject(rows.lines == rows.lines[-1], "age", "is too high")

    reports = ReportsByFile([("a.csv", report_of(tmp_path / "a.csv", [1, 2, 300], on_batch=reject_last))])
    assert reports.total.accepted == 2
    assert reports.examples(5) == ['a.csv, line 4: the value in column "age" is too high']
    assert reports.examples(5, with_values=True) == ['a.csv, line 4: "300" in column "age" is too high']


def test_too_many_bad_rows_are_told_by_reason_with_the_first_place(tmp_path):
    ages = {"a.csv": [1, 2], "b.csv": [1, "x", "y"], "c.csv": ["z", 1, 2]}
    reports = ReportsByFile((name, report_of(tmp_path / name, of_file)) for name, of_file in ages.items())
    reports.check_bad_rows(3 / 8, "")
    reports.check_bad_rows(0, "", tolerated=3)
    with pytest.raises(InvalidDataError) as refusal:
        reports.check_bad_rows(0.3, "Mend them.")
    assert str(refusal.value).splitlines() == [
        "3 of 8 rows are bad, and data.max_bad_fraction is 0.3.",
        'b.csv, line 3 (and 2 more): the value in column "age" is not a number',
        "Mend them.",
    ]


NARROW = float(np.float32(1.6))


@pytest.mark.parametrize(("known", "given"), [(1.6, NARROW), (NARROW, 1.6)])
def test_a_known_number_in_the_other_width_is_read_as_that_number(tmp_path, known, given):
    derivation, read_ages = Derivation([Column(name="age", type="number", known_numbers=[known, 2.0])]), []

    def keep(rows):
        read_ages.extend(rows.cells["age"].to_arrow().to_pylist())

    report_of(tmp_path / "a.csv", [given, known, 2, 1.7, 1e300, ""], derivation, keep)
    assert read_ages == [known, known, 2, 1.7, 1e300, None]
