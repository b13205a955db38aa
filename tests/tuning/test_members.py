"""How a blend's members are searched in the same trials. Nothing here trains."""

import pytest
from support import settings_with

from prefect_tensorflow import Spec
from prefect_tensorflow.registry.card import MemberSummary, TrainingSummary
from prefect_tensorflow.results import Trial, best_of
from prefect_tensorflow.spec.tuning import Dimension
from prefect_tensorflow.tuning.members import subsearches
from prefect_tensorflow.tuning.sampling import propose
from prefect_tensorflow.tuning.search import curves_to_beat

SPEC = Spec.parse(settings_with(model="auto"))
DROPOUT, SHARE, DEEP_SHARE = "model.networks.dropout", "model.trees.row_share", "model.deep_trees.row_share"
OPTIMA = {"networks": (DROPOUT, 0.7), "trees": (SHARE, 0.2), "deep_trees": (DEEP_SHARE, 0.5)}


def space_of(*keys):
    return [Dimension(key=key, low=0.01, high=0.9) for key in keys]


def finished(number, settings, **member_losses):
    loss = sum(member_losses.values())
    return Trial(number=number, settings=settings, state="finished", loss=loss, member_losses=member_losses, seconds=0)


def searched(count, first):
    """Each member's loss is its key's distance from an optimum."""
    trials = [finished(1, {}, **first)]
    while len(trials) < count:
        settings = propose(SPEC, space_of(DROPOUT, SHARE, DEEP_SHARE), trials)
        losses = {name: abs(settings[key] - best) for name, (key, best) in OPTIMA.items() if key in settings}
        trials.append(finished(len(trials) + 1, settings, **first | losses))
    return trials


def test_every_fifth_trial_combines_the_best_settings_of_each_member():
    trials = searched(10, dict.fromkeys(OPTIMA, 1.0))
    for done in (4, 9):
        least = {name: min(trial.member_losses[name] for trial in trials[:done]) for name in OPTIMA}
        assert trials[done].member_losses == least
        assert best_of(trials[: done + 1]) is trials[done]


def test_a_member_keeps_the_specs_own_settings_if_none_were_better():
    trials = searched(5, {"networks": -1.0, "trees": 1.0, "deep_trees": 1.0})
    assert set(trials[4].settings) == {SHARE, DEEP_SHARE}


def test_each_member_is_judged_by_its_own_loss_and_a_failure_counts_only_against_the_networks():
    rate = "train.optimizer.learning_rate"
    settings = {rate: 0.1, DROPOUT: 0.2, SHARE: 0.3}
    failed = Trial(number=2, settings=settings, state="failed", seconds=0)
    networks, trees = subsearches(space_of(*settings), [finished(1, settings, networks=3, trees=4), failed])
    assert [trial.loss for trial in networks.trials] == [3, None]
    assert networks.trials[0].settings == {rate: 0.1, DROPOUT: 0.2}
    assert [trial.loss for trial in trees.trials] == [4]
    assert trees.trials[0].settings == {SHARE: 0.3}


@pytest.mark.parametrize("keys", [[SHARE], [SHARE, DROPOUT, "features.age.bins"], [SHARE, "train.seed"]])
def test_the_blends_loss_judges_a_single_member_and_keys_that_members_share(keys):
    space, trials = space_of(*keys), [finished(1, {}, networks=3, trees=4)]
    assert subsearches(space, trials) == [(space, trials)]


def test_only_a_single_model_is_pruned():
    single = Trial(number=1, settings={}, state="finished", loss=1, curve=[2, 1], seconds=0)
    assert curves_to_beat([single]) == [[2, 1]]
    assert curves_to_beat([single.model_copy(update={"member_losses": {"networks": 1, "trees": 2}})]) == []


def test_a_members_loss_is_summed_over_the_targets():
    losses = {"a/b/trees": 1, "a/b/deep trees": 2, "c/trees": 4, "c/deep trees": None}
    members = [MemberSummary(name=name, count=1, loss=loss, weight=0.5) for name, loss in losses.items()]
    assert TrainingSummary.model_construct(members=members).member_losses == {"trees": 5, "deep_trees": 2}
