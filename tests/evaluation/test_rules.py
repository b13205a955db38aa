"""A rule of the user's own as the baseline: how its column is read, and the gate on it. No model is trained."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import metrics as reference

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.judged_rows import JudgedRows
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.export.scoring import ScoredRows
from prefect_tensorflow.objectives.classification.objective import Classification
from prefect_tensorflow.objectives.joint import JointObjective, prefixed
from prefect_tensorflow.objectives.regression import Regression
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema, Task
from prefect_tensorflow.spec.evaluation import Evaluate

ROWS = 600
SIGNAL, NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
BUYS = SIGNAL > 0.5
SIZES = np.array(["l", "m", "s"])[np.digitize(SIGNAL, [-0.5, 0.5])]
COLUMNS = {"buys": np.where(BUYS, "yes", "no"), "spend": SIGNAL, "size": SIZES}
PARTS = {
    "buys": Classification(Column(name="buys", type="category"), classes=["no", "yes"]),
    "size": Classification(Column(name="size", type="category"), classes=["l", "m", "s"]),
    "spend": Regression(Column(name="spend", type="number")),
}
MODELS_GUESS = SIGNAL + 0.5 * NOISE
OUTPUTS = {
    "buys": {
        "probabilities": expit(np.outer(MODELS_GUESS - 0.5, [-3, 3])),
        "prediction": np.where(MODELS_GUESS > 0.5, "yes", "no"),
    },
    "size": {"probabilities": np.eye(3)[np.digitize(SIGNAL, [-0.5, 0.5])] * 0.7 + 0.1, "prediction": SIZES},
    "spend": {"prediction": MODELS_GUESS},
}


def judged(rule, *targets, **baseline):
    """The evidence on a made-up model of these targets, and its verdict, with the rule's answers as the baseline."""
    settings, objective = Evaluate(baseline={"column": "rule", **baseline}), JointObjective([PARTS[t] for t in targets])
    values = {name: pa.array(column) for name, column in (COLUMNS | {"rule": rule}).items()}
    columns = [Column(name=n, type="number" if pa.types.is_floating(v.type) else "category") for n, v in values.items()]
    schema = Schema(columns=columns, tasks=[Task(name="", target=target) for target in targets])
    with_nulls = {name: pa.array(column.to_numpy(False), from_pandas=True) for name, column in values.items()}
    statistics = summarise(columns, {name: Cells(v, np.arange(ROWS)) for name, v in with_nulls.items()}, ROWS)
    objective.check_rule(settings.baseline, schema, statistics)
    outputs = {}
    for prefix, part in objective.by_prefix.items():
        outputs |= prefixed(prefix, OUTPUTS[part.target_name])
    scorer = SimpleNamespace(objective=objective, read_asset=None)
    measurer = Measurer(scorer, None, SimpleNamespace(evaluate=settings), {}, statistics)
    evidence = measurer.measure(JudgedRows(ScoredRows(values, [outputs], np.ones(ROWS)), schema, False)).evidence
    return evidence.rule, decide(settings, evidence, Circumstances())


@pytest.mark.parametrize("target", ["buys", "spend"])
@pytest.mark.parametrize(
    ("rule", "action", "words"),
    [
        (SIGNAL + OTHER_NOISE, "publish", 'The model beats the baseline "rule"'),
        (SIGNAL + 0.2 * OTHER_NOISE, "reject", 'The model does not beat the baseline "rule"'),
        (MODELS_GUESS, "reject", "does not beat"),
        (MODELS_GUESS + 3 * (np.arange(ROWS) == SIGNAL.argmin()), "publish", "too few to tell whether the model beats"),
    ],
    ids=["worse", "better", "equal", "worse in one row"],
)
def test_the_model_must_score_better_than_the_rule(target, rule, action, words):
    verdict = judged(rule, target)[1]
    assert verdict.action == action
    assert words in verdict.reason


def test_a_score_is_read_the_way_round_in_which_it_ranks_well():
    rule, verdict = judged(-SIGNAL - 0.2 * OTHER_NOISE, "buys")
    assert rule.scores.current["auc"].value == pytest.approx(reference.roc_auc_score(BUYS, SIGNAL + 0.2 * OTHER_NOISE))
    assert 'does not beat the baseline "rule" (lowest values first)' in verdict.reason


@pytest.mark.parametrize("spellings", [("no", "yes"), ("FALSE", "True"), (0.0, 1.0)])
def test_labels_count_in_any_spelling(spellings):
    answers = SIGNAL + OTHER_NOISE > 0.5
    scores = judged(np.array(spellings)[answers * 1], "buys")[0].scores.current
    assert scores["auc"].value == pytest.approx(reference.balanced_accuracy_score(BUYS, answers))
    assert scores["f1"].value == pytest.approx(reference.f1_score(BUYS, answers))


def test_among_several_classes_an_answer_that_is_no_label_is_wrong():
    rule, verdict = judged(np.where(np.arange(ROWS) % 4, SIZES, "unsure"), "size")
    assert rule.scores.current[rule.metric].value == pytest.approx(0.75)
    assert verdict.passed


def test_both_are_scored_on_the_rows_that_the_rule_answers():
    is_answered = np.arange(ROWS) % 3 == 0
    rule, verdict = judged(np.where(is_answered, SIGNAL + OTHER_NOISE, np.nan), "spend")
    assert rule.scores.candidate["mae"].value == pytest.approx(np.abs(0.5 * NOISE[is_answered]).mean())
    assert "on the 200 rows that have a value in it" in verdict.reason
    verdict = judged(np.where(BUYS, SIGNAL, np.nan), "buys")[1]
    assert verdict.action == "reject"
    assert "auc is undefined" in verdict.reason


def test_with_several_targets_the_rule_names_its_own():
    assert judged(SIGNAL + OTHER_NOISE, "buys", "spend", target="spend")[0].metric == "spend/rmse"
    with pytest.raises(InvalidSpecError, match='name the one of "buys"'):
        judged(SIGNAL, "buys", "spend")


@pytest.mark.parametrize(
    ("rule", "target", "words"),
    [
        (SIZES, "buys", "its values are not numbers, nor the labels"),
        (SIGNAL, "size", "its values are not the labels"),
        (SIZES, "spend", "it is of type category, and the target is a number"),
        (SIGNAL * np.nan, "spend", "it has no values"),
    ],
)
def test_a_column_that_cannot_answer_for_the_target_is_refused(rule, target, words):
    with pytest.raises(InvalidSpecError, match=words):
        judged(rule, target)
