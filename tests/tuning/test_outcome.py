"""What a search tells its user: how far it is, and which settings won."""

import itertools

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import spec_in

from prefect_tensorflow.spec.tuning import Tune
from prefect_tensorflow.tuning.search import sections_to_paste, share_of_next_trial


def test_trials_share_the_progress_equally():
    shares = [share_of_next_trial(Tune(trials=4), [9.0] * done) for done in range(4)]
    assert shares == [(0, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1)]


def test_with_a_budget_of_seconds_the_last_trial_that_fits_ends_the_progress():
    assert share_of_next_trial(Tune(max_seconds=100), [30, 30])[1] < 1
    assert share_of_next_trial(Tune(max_seconds=100), [30, 30, 30])[1] == 1


@given(st.lists(st.floats(0.01, 50), max_size=12), st.sampled_from([None, 13]), st.floats(1, 300))
def test_progress_never_goes_back(seconds, trials, max_seconds):
    budget = Tune(trials=trials, max_seconds=max_seconds)
    shares = [share_of_next_trial(budget, seconds[:done]) for done in range(len(seconds) + 1)]
    assert all(0 <= start <= end <= 1 for start, end in shares)
    assert all(earlier[1] == later[0] for earlier, later in itertools.pairwise(shares))


@pytest.mark.parametrize(
    ("settings", "tuned", "written"),
    [
        ({"model": {"type": "dnn", "activation": "gelu"}}, {"model.activation": "relu"}, "activation: relu"),
        ({"model": "auto"}, {"model.networks.activation": "relu", "model.trees.max_depth": 4}, "activation: relu"),
        ({"train": {"optimizer": "sgd"}}, {"train.optimizer.type": "adam"}, "optimizer: {type: adam}"),
        ({"train": {"weights": "latest"}}, {"train.weights": "best"}, "train: {weights: best}"),
        ({"model": "dnn"}, {"model.hidden_units.0": 7}, "hidden_units: [7"),
        (
            {"features": [{"column": "a.b", "type": "number", "encoding": "bins"}, {"column": "c", "type": "text"}]},
            {"features.a.b.bins": 4},
            "bins: 4",
        ),
    ],
)
def test_the_best_settings_have_every_tuned_value_and_can_be_pasted_over_the_spec(tmp_path, settings, tuned, written):
    spec = spec_in(tmp_path, **settings)
    block = sections_to_paste(spec, tuned)
    assert written in block
    assert spec_in(tmp_path, **settings | yaml.safe_load(block)) == spec.with_settings(tuned)


def test_there_is_nothing_to_paste_if_the_specs_own_settings_win(tmp_path):
    assert sections_to_paste(spec_in(tmp_path), {}) == ""
