"""What holds for `dnn` holds for `auto` and `trees`."""

import logging

import pytest
from support import chain, customers, long, new_run, output_of, spec_in, write_csv

from prefect_tensorflow.execution import progress
from prefect_tensorflow.steps.summary import summarise

BLEND = {"type": "auto", "folds": 2, "networks": {"hidden_units": [16]}, "trees": {"learning_rate": 0.3}}
HOOKS = """
from prefect_tensorflow import EvaluationHook, TrainingHook


class Enough(TrainingHook):
    def after_validation(self, step, loss, validation_loss):
        return step >= 75


class Veto(EvaluationHook):
    def after_evaluation(self, metrics, model):
        return f"no {sorted(model.signatures)[0]} wanted"
"""


@pytest.fixture
def reports():
    """The fraction and the text of each progress report."""
    found, handler, level = [], logging.Handler(), progress.log.level
    handler.emit = lambda record: found.append((progress.fraction_in(record), record.getMessage()))
    progress.log.setLevel(logging.INFO)
    progress.log.addHandler(handler)
    yield found
    progress.log.removeHandler(handler)
    progress.log.setLevel(level)


def test_progress_in_a_part_is_a_share_of_the_whole(reports):
    with progress.part(0.5, 1), progress.part(0, 0.5):
        progress.report(0.5, "")
        progress.report(3, "")
    progress.report(0.5, "")
    assert [fraction for fraction, _ in reports] == [0.625, 0.75, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize("model", [BLEND, long({"type": "trees"})], ids=lambda model: model["type"])
def test_progress_hooks_gates_slices_and_importance(tmp_path, reports, messages, model):
    write_csv(tmp_path / "data.csv", customers(1500))
    (tmp_path / "hooks.py").write_text(HOOKS)
    train = {"hooks": [{"type": "custom", "class": "hooks:Enough"}], "validation": {"every_steps": 25}, "xla": False}
    gates = [{"metric": "auc", "min": 0.8}, {"metric": "log_loss", "max": 0.01, "slice": "plan"}]
    evaluate = {"gates": gates, "hooks": [{"type": "custom", "class": "hooks:Veto"}]}
    run = chain(new_run(spec_in(tmp_path, model=model, train=train, evaluate=evaluate)), "evaluate")
    evaluation = run.outputs.evaluate
    assert evaluation.verdict.passed is False
    assert evaluation.metrics["auc"] > 0.85
    assert evaluation.verdict.reason.startswith("no examples wanted. log_loss")
    assert set(evaluation.slices["plan"]) == {"basic", "plus", "pro"}
    assert list(evaluation.importance) == ["age", "plan", "visits"]

    if model["type"] == "trees":
        assert max(fraction for fraction, text in reports if text.startswith("trees, round")) > 0.5
        assert any("do without" in message and "train.hooks" in message for message in messages)
        return
    assert run.outputs.train.training.steps == 75
    assert any("networks (weight" in note for note in summarise(run).notes)
    for phase in ("epoch", "trees, round"):  # They run side by side.
        fractions = [fraction for fraction, text in reports if text.startswith(phase)]
        assert fractions[0] < fractions[-1]
        assert fractions == sorted(fractions)
    assert (1, "blending") in reports


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("family", ["auto", "trees"])
def test_max_seconds_ends_a_training_that_would_go_on(folder, reports, family):
    slow_trees = {"learning_rate": 0.0001}
    model = BLEND | {"trees": slow_trees} if family == "auto" else {"type": "trees", **slow_trees}
    train = {"epochs": 0, "early_stopping": family == "trees", "max_seconds": 0.05, "xla": False}
    training = output_of("train", spec_in(folder, model=model, train=train)).training
    rounds = [int(text.rpartition(" ")[2].replace(",", "")) for _, text in reports if text.startswith("trees")]
    # Without the limit, such slow trees gain until round 3,000, and the networks never end.
    assert max(rounds) < 1500
    assert training.steps < 1500
    assert training.stopped_early is False
