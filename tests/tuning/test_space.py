"""What a spec may tune, and what is proposed for it. Nothing here trains."""

import math

import pytest
from support import settings_with

from prefect_tensorflow import Spec
from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.models import FAMILIES
from prefect_tensorflow.reading.summaries import counting_capacity
from prefect_tensorflow.results import Trial
from prefect_tensorflow.spec import loading
from prefect_tensorflow.spec.models import BUDGETS
from prefect_tensorflow.tuning.sampling import propose
from prefect_tensorflow.tuning.search import is_hopeless
from prefect_tensorflow.tuning.spaces import space_of

FEATURES = [
    {"column": "age", "type": "number"},
    {"column": "a.plan", "type": "category"},
    {"column": "visits", "type": "number"},
    {"column": "visits", "type": "category"},
]


def tuned(*space, **settings):
    return Spec.parse(settings_with(**{"features": FEATURES, **settings}, tune={"trials": 9, "space": list(space)}))


def searched(spec, count, loss=lambda settings: 1.0):
    trials = [Trial(number=1, settings={}, state="finished", loss=9, seconds=0)]
    while len(trials) <= count and (settings := propose(spec, space_of(spec), trials)):
        trials.append(
            Trial(number=len(trials) + 1, settings=settings, state="finished", loss=loss(settings), seconds=0)
        )
    return [trial.settings for trial in trials[1:]]


@pytest.mark.parametrize(
    ("dimension", "expected"),
    [
        ({"key": "model.dropuot", "low": 0, "high": 0.5}, 'Did you mean "dropout"?'),
        ({"key": "model.dropout", "low": 0, "high": 1}, "model.dropout: should be less than 1"),
        ({"key": "model.activation", "values": ["relu", "gleu"]}, 'Did you mean "gelu"?'),
        ({"key": "model.activation", "low": 1, "high": 2}, "is not a choice"),
        ({"key": "model.hidden_units.5", "low": 1, "high": 9}, "the spec has no such place"),
        ({"key": "train.batch_size", "low": 1.5, "high": 9}, "should be a valid integer"),
        ({"key": "train.batch_size", "low": 9, "high": 1}, "low must be below high"),
        ({"key": "train.batch_size", "low": 0, "high": 9, "log": True}, "low must be above 0"),
        ({"key": "train.batch_size", "low": 1}, "give both low and high"),
        ({"key": "train.batch_size", "low": 1, "values": [2]}, "Give a list or a range"),
        ({"key": "data.window", "values": [1]}, "a key under model, train or features"),
        ({"key": "model.type", "values": ["linear"]}, "trials could not be compared"),
        ({"key": "model.effort", "values": ["low"]}, "trials could not be compared"),
        ({"key": "train.class_weights.yes", "low": 1, "high": 5}, "trials could not be compared"),
        ({"key": "train.validation", "values": [{}]}, "holds train.validation.max_steps"),
        ({"key": "train.device", "values": ["cpu"]}, "does not change the model"),
        ({"key": "features.age.type", "values": ["category"]}, "how the data is preprocessed"),
        ({"key": "features.age.monotone", "values": ["increasing"]}, "is a promise about the model"),
        ({"key": "features.aeg.bins", "values": [4]}, 'with its type. Did you mean "age"?'),
        ({"key": "features.age.bins", "values": [4]}, "need encoding: bins"),
        ({"key": "features.visits.dimension", "values": [4]}, "by its position"),
    ],
)
def test_a_key_that_cannot_be_tuned_is_refused_with_the_spec(dimension, expected):
    with pytest.raises(InvalidSpecError, match=r"tune\.space\[0\]") as error:
        tuned(dimension)
    assert expected in str(error.value)


def test_settings_that_make_a_space_meaningless_are_refused():
    sizes = {"key": "train.batch_size", "values": [8, 16]}
    with pytest.raises(InvalidSpecError, match="needs a budget"):
        Spec.parse(settings_with(tune={"space": [sizes]}))
    with pytest.raises(InvalidSpecError, match=r"space\[1\].*an earlier key sets it"):
        tuned(sizes, sizes)
    with pytest.raises(InvalidSpecError, match="which rows are validated on"):
        tuned(sizes, train__validation={"max_steps": 2})
    target = [{"column": "churned", "type": "sequence"}]
    with pytest.raises(InvalidSpecError, match="could not be compared"):
        tuned({"key": "features.churned.min_count", "values": [3]}, model="seq2seq", features=target)


def test_keys_reach_features_lists_and_other_optimizers():
    values = {
        "features.a.plan.dimension": 4,
        "features.3.min_count": 2,
        "model.hidden_units.1": 7,
        "train.optimizer.momentum": 0.5,
        "train.optimizer.type": "sgd",
    }
    spec = tuned(*({"key": key, "values": [value]} for key, value in values.items()), train__optimizer__beta_1=0.8)
    trial = spec.with_settings(values)
    assert trial.features[1].dimension == 4
    assert trial.features[3].min_count == 2
    assert trial.model.hidden_units == [128, 7]
    assert trial.train.optimizer.type == "sgd"
    assert trial.train.optimizer.momentum == 0.5
    assert not trial.tune.has_budget
    assert Spec.parse(spec.model_dump(mode="json")) == spec


def test_values_are_counted_for_the_largest_vocabulary_that_is_tried():
    assert counting_capacity(tuned({"key": "features.a.plan.max_vocabulary", "low": 10, "high": 50_000})) == 100_000


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_a_default_space_that_a_spec_could_name(family):
    model = {"type": family, "class": "mine:Model"} if family == "custom" else family
    settings = {"model": model, "features": [], "target": None if family == "word2vec" else "churned"}
    space = space_of(tuned(**settings))
    assert len(searched(tuned(*(dimension.model_dump() for dimension in space), **settings), 2)) == 2


@pytest.mark.parametrize("effort", BUDGETS)
def test_a_blends_default_space_has_valid_keys_and_only_for_the_members_of_its_effort(effort):
    model = {"type": "auto", "effort": effort}
    space = space_of(tuned(model=model))
    tuned(*(dimension.model_dump() for dimension in space), model=model)
    members = {"networks" if key.startswith("train.") else key.split(".")[1] for key in (each.key for each in space)}
    assert "trees" in members
    assert members <= set(BUDGETS[effort].members)


def test_proposals_are_repeatable_of_the_keys_type_and_drawn_to_low_losses():
    spec = tuned(
        {"key": "train.optimizer.learning_rate", "low": 1e-5, "high": 1, "log": True},
        {"key": "train.optimizer.global_clipnorm", "low": 1, "high": 2},
        {"key": "train.batch_size", "low": 8, "high": 64},
    )

    def loss(settings):
        return abs(math.log10(settings["train.optimizer.learning_rate"]) + 2)

    proposed = searched(spec, 24, loss)
    assert proposed[:10] == searched(spec, 10, loss)
    assert {tuple(map(type, settings.values())) for settings in proposed} == {(float, float, int)}
    assert sum(map(loss, proposed[-12:])) / 12 < 0.8  # At random, it would be 1.3.


def test_a_small_space_is_tried_once_without_its_invalid_corners_and_the_specs_own():
    space = {"key": "model.heads", "values": [3, 4]}, {"key": "model.dimension", "values": [6, 128]}
    assert searched(tuned(*space, model="seq2seq", features=[]), 9) == [{"model.heads": 3, "model.dimension": 6}]


def test_a_trial_is_pruned_if_it_is_behind_and_too_slow_to_catch_up():
    finished = [[0.5 + offset + 0.5**n for n in range(1, 20)] for offset in (0, 0.02, 0.04)]
    stuck, steady = [0.9, 0.85, 0.85, 0.85, 0.85], [1.0, 0.96, 0.92, 0.88, 0.85]
    assert is_hopeless(stuck, finished)
    assert not is_hopeless(steady, finished)
    assert not is_hopeless([0.53] * 5, finished)
    assert not is_hopeless(stuck[:3], finished)
    assert not is_hopeless(stuck, finished[:2])


def test_printed_settings_read_back_as_they_were(tmp_path):
    settings = {"features": [{"column": name} for name in ("1e3", "007", "no", "a: #b", "é", "")], "rate": [1e-05, 2]}
    (tmp_path / "pasted.yaml").write_text(loading.as_yaml(settings), encoding="utf-8")
    assert loading.read_yaml(tmp_path / "pasted.yaml") == settings
