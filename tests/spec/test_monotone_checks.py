"""What is refused, before any training, because a monotone number could not keep its order."""

import pytest
from support import customers, derive, output_of, settings_with, spec_in, write_csv

from prefect_tensorflow import InvalidSpecError, Spec

AGE = {"column": "age", "type": "number", "monotone": "increasing"}
FACTS = {"name": "tariffs", "files": "tariffs.csv", "join": "age"}
EVENTS = {"name": "visits", "files": "visits.csv", "join": "customer", "time": "age"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": [AGE, {"column": "age", "type": "category"}]}, "another feature uses the column"),
        ({"features": [AGE, {"column": "age", "type": "number"}]}, "another feature uses the column"),
        ({"features": [AGE | {"type": "category"}]}, "monotone"),
        ({"data__fields": [{"column": "age", "type": "category"}]}, "data.fields says that it is no number"),
        ({"data__derive": derive(rate="visits / age")}, '"rate" is derived from it'),
        ({"data__derive": derive(half="age / 2", rate="visits / half"), "ignore": ["half"]}, '"rate" is derived'),
        ({"data__derive": derive(rate="visits / age", age="age + 1")}, '"rate" is derived from it'),
        ({"data__related": [FACTS]}, '"tariffs" is joined on it'),
        (
            {
                "data__related": [FACTS | {"join": "decade"}],
                "data__derive": derive(decade="age // 10"),
                "ignore": ["decade"],
            },
            '"tariffs" is joined on "decade", which is derived from it',
        ),
        ({"data__related": [EVENTS], "data__time": "age"}, '"visits" is joined on it'),
        ({"model": "seq2seq"}, 'seq2seq cannot keep "age" monotone'),
        ({"model": {"type": "custom", "class": "mine:Net"}}, 'custom cannot keep "age" monotone'),
    ],
)
def test_a_second_way_to_the_prediction_is_refused(settings, message):
    with pytest.raises(InvalidSpecError, match=message):
        Spec.parse(settings_with(**{"features": [AGE]} | settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"data__derive": derive(rate="visits / age"), "ignore": ["rate"]},
        {"data__derive": derive(age="ln(age)")},
        {"data__related": [EVENTS], "data__time": "day"},
        {"data__derive": derive(often="visits > 3"), "data__where": "age > 18"},
    ],
)
def test_expressions_that_give_no_other_feature_of_the_column_are_allowed(settings):
    assert Spec.parse(settings_with(features=[AGE], **settings)).monotone_columns == ["age"]


@pytest.mark.slow
@pytest.mark.long
def test_three_classes_are_refused_and_a_free_source_of_a_derived_column_is_warned_of(tmp_path):
    write_csv(tmp_path / "data.csv", customers())
    settings = {"features": [AGE | {"column": "rate"}], "data__derive": derive(rate="visits / age"), "ignore": ["age"]}
    with pytest.raises(InvalidSpecError, match='"plan" has 3 classes'):
        output_of("validate", spec_in(tmp_path, target=["churned", "plan"], **settings))
    findings = repr(output_of("validate", spec_in(tmp_path, **settings)))
    assert 'monotone in "rate" only as long as other features stay the same, and "visits"' in findings
