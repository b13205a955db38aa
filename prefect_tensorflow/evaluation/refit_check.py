"""The heavy part of a refit's check: scores the exported model and the judged one on the test rows."""

import dataclasses

import numpy as np
import tensorflow as tf
from scipy import stats

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.judged_rows import JudgedRows
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.results import Evidence, RefitCheck
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.scoring import Probe, Scorer
from prefect_tensorflow.objectives.base import Benchmarks, Objective, Outputs
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import Candidate, ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import Entry

_RANKED_ROWS = 20_000


@tf.autograph.experimental.do_not_convert
def check_refit(
    spec: Spec,
    dataset: Dataset,
    all_rows: Dataset,
    refitted: Candidate,
    judged: Version,
    benchmarks: Benchmarks,
    entry: Entry,
) -> None:
    """Commits a `RefitCheck`. `judged` is the version that the candidate would be without a refit."""
    workspace = entry.workspace
    scorer, probe = Scorer(refitted.card, refitted.files, workspace), refitted.probe.load(workspace, Probe)
    objection = _misfit(spec, dataset, refitted.card, judged.card)
    if not probe.is_finite:
        objection = "its output is NaN or infinite for some of the rows that it was tried on"
    agreements: list[float | None] = []
    if objection:
        evidence = Evidence(scores=Scores(rows=0, candidate={}), targets=[], objections=[objection])
    else:
        probe.check(scorer)
        training = all_rows.load_statistics(workspace)["train"]
        evidence, agreements = _compare(scorer, training, judged, spec, benchmarks, Shards(dataset, workspace))
    check = RefitCheck(
        model=refitted,
        rows=all_rows.rows_in("train"),
        judged_rows=dataset.rows_in("train"),
        has_unseen_test_rows=bool(all_rows.rows_in("test")),
        evidence=evidence,
        agreements=agreements,
    )
    entry.attempt().commit(check)


def _misfit(spec: Spec, dataset: Dataset, refitted: ModelCard, judged: ModelCard) -> str | None:
    """Why the spec does not suit the refitted model, as when the latest rows have made three classes of two."""
    lost = judged.objective.metrics(spec.evaluate).keys() - refitted.objective.metrics(spec.evaluate).keys()
    try:
        refitted.objective.check_settings(spec, dataset.schema.task)
    except InvalidSpecError as error:
        return f"the latest rows have new labels. {error}"
    gated = [gate.metric for gate in spec.evaluate.gates if gate.metric in lost]
    return f"the latest rows have new labels, with which there is no {gated[0]} for your gate" if gated else None


def _compare(
    scorer: Scorer, training: Statistics, judged: Version, spec: Spec, benchmarks: Benchmarks, shards: Shards
) -> tuple[Evidence, list[float | None]]:
    """Both models' scores on the test rows, and their `agreement` on each target."""
    workspace, judged_scorer = shards.workspace, Scorer(judged.card, judged.files, shards.workspace)
    baseline = dataclasses.replace(Baseline.for_itself(judged, workspace), scorer=judged_scorer)
    spec = spec.model_copy(update={"evaluate": spec.evaluate.model_copy(update={"baseline": None})})
    with shards.reading(), plugins.explaining_errors():
        rows = JudgedRows.of_test_split(shards, [scorer, judged_scorer], spec.evaluate.columns)
        if rows:
            rows.unseen = np.ones(len(rows), bool)
        measurer = Measurer(scorer, baseline, spec, benchmarks, training)
        evidence = _against_the_judged_model(measurer.measure(rows).evidence)
    if rows is None:
        return evidence, []
    parts, (own, theirs) = scorer.objective.by_prefix, rows.scored.outputs
    return evidence, [
        agreement(parts[prefix], part, under(prefix, own), under(prefix, theirs))
        for prefix, part in judged_scorer.objective.by_prefix.items()
    ]


def _against_the_judged_model(evidence: Evidence) -> Evidence:
    """The evidence without all that the judged model has answered for, such as its lead over a guess."""
    return Evidence(
        scores=evidence.scores,
        slices=evidence.slices,
        targets=[target.replace(lead=None, current_was_tested=False) for target in evidence.targets],
        trivial=evidence.trivial,
        positive_labels=evidence.positive_labels,
        objections=evidence.objections,
    )


def agreement(one: Objective, other: Objective, outputs: Outputs, other_outputs: Outputs) -> float | None:
    """The rank correlation of two models' outputs for one target. None if these are no numbers, as texts are not.

    With classes it is the mean over those of both, each weighed by how much its probability varies in the other.
    """
    name = "probabilities" if one.classes else "prediction"
    if name not in outputs or outputs[name].dtype.kind != "f":
        return None
    stride = len(outputs[name]) // _RANKED_ROWS + 1
    own, theirs = (each[name][::stride].reshape(len(each[name][::stride]), -1) for each in (outputs, other_outputs))
    if one.classes:
        _, here, there = np.intersect1d(one.classes, other.classes, return_indices=True)
        own, theirs = own[:, here], theirs[:, there]
    weights = theirs.var(axis=0)
    if not (np.isfinite(own).all() and weights.sum() > 0):
        return None
    return float(np.average(np.mean(_standard_ranks(own) * _standard_ranks(theirs), axis=0), weights=weights))


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, with a mean of 0 and a deviation of 1. Those of a constant column are all 0."""
    ranks = stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    return ranks / np.maximum(ranks.std(axis=0), np.finfo(float).tiny)
