"""A monotone number's direction is about a known label, is told in words, and is compared with the training rows."""

import numpy as np
import pytest
from support import customers, output_of, run_steps, spec_in, write_csv

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.objectives.classification.objective import Classification
from prefect_tensorflow.spec.evaluation import Evaluate


def spec_for(folder, directions, **settings):
    """Defaults, `spend` and the flag "late" rise with `age`, and `visits` is noise. Some ages are missing."""
    table = customers(1000)
    age, has_churned = np.array(table["age"]), np.array(table["churned"]) == "yes"
    table["age"] = [value if row % 10 else "" for row, value in enumerate(age)]
    further = {
        "status": np.where(has_churned, "default", "paid"),
        "review": np.where(np.roll(has_churned, 1), "bad", "good"),
        "spend": age + np.random.default_rng(1).normal(0, 10, len(age)),
        "flags": np.where(has_churned, "late;known", "known"),
    }
    columns = table | further
    targets = settings.setdefault("target", ["status"])
    write_csv(folder / "data.csv", {name: columns[name] for name in ("age", "plan", "visits", *targets)})
    features = [{"column": column, "type": "number", "monotone": way} for column, way in directions.items()]
    return spec_in(folder, features=features, **settings)


@pytest.mark.parametrize(
    ("classes", "named", "is_settled"),
    [
        (["0", "1"], None, True),
        (["0.0", "1.0"], None, True),
        (["False", "True"], None, True),
        (["no", "yes"], None, True),
        (["Yes", "no"], None, False),  # The last class, which is the default, is not the true one.
        (["1", "2"], None, False),
        (["default", "paid"], None, False),
        (["default", "paid"], "default", True),
        (["default", "paid"], "fraud", False),
    ],
)
def test_two_classes_have_an_order_if_they_are_truth_values_or_one_is_named(classes, named, is_settled):
    assert Classification(None, classes=classes).has_settled_order(Evaluate(positive_label=named)) == is_settled


@pytest.mark.slow
def test_a_direction_that_could_mean_either_label_is_refused_before_training(tmp_path):
    with pytest.raises(InvalidSpecError, match=r'"age" .* "default" or of "paid".* Set evaluate\.positive_label'):
        output_of("validate", spec_for(tmp_path, {"age": "increasing"}))
    spec = spec_for(tmp_path, {"age": "increasing"}, target=["status", "review"], evaluate__positive_label="default")
    with pytest.raises(InvalidSpecError, match=r'"bad" or of "good".* data\.fields'):
        output_of("validate", spec)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["increasing", "decreasing"])
def test_only_a_clear_trend_against_the_direction_is_warned_of_for_each_kind_of_target(tmp_path, direction):
    spec = spec_for(
        tmp_path,
        {"age": direction, "visits": direction},
        target=["status", "spend", "flags"],
        data__fields=[{"column": "flags", "type": "set"}],
        evaluate__positive_label="default",
    )
    found = [each.message for each in output_of("validate", spec).findings if each.check == "monotone"]
    trends = [
        'the share of rows in which "status" is "default"',
        '"spend"',
        'the share of rows in which "flags" has "late"',
    ]
    expected = [f'"age" is monotone decreasing, but in the training rows {trend} rises' for trend in trends]
    assert [message.partition(" as it rises")[0] for message in found] == (
        expected if direction == "decreasing" else []
    )


@pytest.mark.slow
def test_a_run_says_which_label_follows_each_number_and_warns_of_the_wrong_one(tmp_path):
    directions = {"age": "increasing", "visits": "decreasing"}
    result = run_steps(spec_for(tmp_path, directions, model={"type": "linear"}, evaluate__positive_label="paid"))
    assert 'As "age" alone rises, the probability that "status" is "paid" can only rise or stay level.' in result.notes
    assert (
        'As "visits" alone rises, the probability that "status" is "paid" can only fall or stay level.' in result.notes
    )
    assert any('"status" is "paid" falls as it rises' in warning for warning in result.warnings)
