"""The heavy part of a refit's check: scores the exported model and the judged one on the test rows."""

import dataclasses

import numpy as np
import tensorflow as tf
from scipy import stats

from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.judged_rows import JudgedRows
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.results import Evidence, RefitCheck
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.scoring import Probe, Scorer
from prefect_tensorflow.objectives.base import Benchmarks, Objective, Outputs
from prefect_tensorflow.objectives.joint import under
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import Version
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
    workspace, shards = entry.workspace, Shards(dataset, entry.workspace)
    scorer, probe = Scorer(refitted.card, refitted.files, workspace), refitted.probe.load(workspace, Probe)
    if probe.is_finite:
        probe.check(scorer)
    judged_scorer = Scorer(judged.card, judged.files, workspace)
    baseline = dataclasses.replace(Baseline.for_itself(judged, workspace), scorer=judged_scorer)
    with shards.reading(), plugins.explaining_errors():
        rows = JudgedRows.of_test_split(shards, [scorer, judged_scorer], spec.evaluate.columns)
        if rows:
            rows.unseen = np.ones(len(rows), bool)
        training = dataset.load_statistics(workspace)["train"]
        evidence = _against_the_judged_model(
            Measurer(scorer, baseline, spec, benchmarks, training).measure(rows).evidence
        )
    if not probe.is_finite:
        evidence = evidence.replace(
            objections=["its output is NaN or infinite for some of the rows", *evidence.objections]
        )
    theirs = judged_scorer.objective.by_prefix
    check = RefitCheck(
        model=refitted,
        rows=all_rows.rows_in("train"),
        judged_rows=dataset.rows_in("train"),
        has_unseen_test_rows=bool(all_rows.rows_in("test")),
        evidence=evidence,
        agreements=[
            agreement(part, theirs[prefix], *(under(prefix, each) for each in rows.scored.outputs)) if rows else None
            for prefix, part in scorer.objective.by_prefix.items()
        ],
    )
    entry.attempt().commit(check)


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

    With classes it is the mean over those of the other model, each weighed by how much its probability varies there.
    """
    name = "probabilities" if one.classes else "prediction"
    if name not in outputs or outputs[name].dtype.kind != "f":
        return None
    stride = len(outputs[name]) // _RANKED_ROWS + 1
    own, theirs = (each[name][::stride].reshape(len(each[name][::stride]), -1) for each in (outputs, other_outputs))
    own = own[:, [one.classes.index(label) for label in other.classes]] if one.classes else own
    weights = theirs.var(axis=0)
    if not (np.isfinite(own).all() and weights.sum() > 0):
        return None
    return float(np.average(np.mean(_standard_ranks(own) * _standard_ranks(theirs), axis=0), weights=weights))


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, with a mean of 0 and a deviation of 1. Those of a constant column are all 0."""
    ranks = stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    return ranks / np.maximum(ranks.std(axis=0), np.finfo(float).tiny)
