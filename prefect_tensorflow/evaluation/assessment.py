"""The heavy part of `evaluate`: scores the exported candidate and the current model on the raw test rows."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.evaluation import bootstrap, gates
from prefect_tensorflow.evaluation.metrics import Outcomes, metric_names
from prefect_tensorflow.evaluation.outcomes import (
    Scored,
    judged_outputs,
    outcomes_of,
    skill_of,
    to_arrow,
    trivial_outputs,
)
from prefect_tensorflow.evaluation.report.page import Report
from prefect_tensorflow.evaluation.results import Evaluation, Scores, Validation
from prefect_tensorflow.evaluation.slicing import slices_of
from prefect_tensorflow.features import records
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.probes import Probe
from prefect_tensorflow.serving.scoring import Scorer
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import DamagedFileError, Entry
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.shards import Shards, scan_size

_SHUFFLED_ROWS = 2000
_MOST_SHUFFLED_COLUMNS = 100


@tf.autograph.experimental.do_not_convert
def assess(
    spec: Spec,
    dataset: Dataset,
    candidate: Candidate,
    validation: Validation | None,
    current: Version | None,
    entry: Entry,
) -> None:
    workspace, layout, settings = entry.workspace, dataset.layout, spec.evaluate
    scorer = Scorer(candidate.card, candidate.files, workspace)
    candidate.probe.load(workspace, Probe).check(scorer)
    rival, comparison = _rival(current, dataset, workspace)
    scorers = [scorer, rival] if rival else [scorer]
    names = metric_names(layout.task, len(candidate.card.classes))
    shards = Shards(dataset, workspace)
    with shards.reading():
        batches = shards.rows(dataset.shards["test"], layout.columns)
        scored = Scored.of(batches, scorers, layout, settings.sliced_columns)
        importance = _importance(scorer, shards) if scored else {}

    outcomes: list[Outcomes] = []
    overall, trivial, skill = bootstrap.score(names, None, None, np.zeros(0)), {}, None
    slices: dict[str, dict[str, Scores]] = {}
    if scored and scored.weights.sum():
        truth, weights = scored.columns[layout.target or ""], scored.weights
        positive = settings.positive_label
        outcomes = [outcomes_of(s.card, truth, of, positive) for s, of in zip(scorers, scored.outputs, strict=True)]

        def score(rows: np.ndarray) -> Scores:
            return bootstrap.score(
                names, outcomes[0].take(rows), outcomes[1].take(rows) if rival else None, weights[rows]
            )

        overall = score(np.arange(len(weights)))
        for name in settings.sliced_columns:
            by_value = slices_of(layout[name], scored.columns[name], any(gate.slice == name for gate in settings.gates))
            slices[name] = {value: score(rows) for value, rows in by_value.items()}
        guesses = trivial_outputs(candidate.card, dataset.load_statistics(workspace)["train"], len(weights))
        guessed = outcomes_of(candidate.card, truth, guesses, positive)
        trivial, skill = guessed.metrics(weights), skill_of(outcomes[0], guessed, weights)

    evaluation = Evaluation(
        entries=[entry.path, candidate.entry, dataset.entry, *([validation.entry] if validation else [])],
        candidate=candidate.identity,
        scores=overall,
        trivial=trivial,
        skill=skill and skill[0],  # type: ignore[arg-type]
        slices=slices,
        importance=importance,
        baseline=current and current.number,  # type: ignore[arg-type]
        baseline_candidate=current and current.candidate,  # type: ignore[arg-type]
        comparison=comparison,
        moving_columns=validation.moving_columns if validation else [],
        verdict=gates.judge(settings, overall, slices, comparison),
    )
    attempt = entry.attempt()
    page = Report(spec, dataset, workspace, validation, current).of_model(candidate, evaluation, outcomes)
    attempt.commit(evaluation.but(report=attempt.write("report.html", page.encode())))


def _rival(current: Version | None, dataset: Dataset, workspace: Workspace) -> tuple[Scorer | None, str]:
    """The current model, if it can be compared with the candidate, and a sentence that says how things stand."""
    if current is None:
        return None, "There is no current model to compare with."
    obstacle = gates.obstacle_to_comparing(current.card, dataset) if dataset.rows.test else "there are no test rows"
    if obstacle is None:
        try:
            return Scorer(
                current.card, current.files, workspace
            ), f"Compared with version {current.number} on the same rows."
        except DamagedFileError as damage:
            obstacle = str(damage)
    return None, f"Version {current.number} is not comparable: {obstacle}."


def _importance(scorer: Scorer, shards: Shards) -> dict[str, float]:
    card, test = scorer.card, shards.dataset.shards["test"]
    columns = [column.name for column in card.columns if column.name != card.key]
    if not card.target or not 1 < len(columns) <= _MOST_SHUFFLED_COLUMNS:
        return {}
    size = min(_SHUFFLED_ROWS, scan_size(test))
    stride = min(-(-shards.dataset.rows.test // size), 100)
    sample = next(iter(shards.records(test).shard(stride, 0).batch(size)))
    raw = records.parse(sample, shards.dataset.layout.columns)
    truth, order = to_arrow(raw[card.target.name]), np.random.default_rng(0).permutation(len(sample))

    def loss(changes: dict[str, tf.Tensor]) -> float:
        return float(outcomes_of(card, truth, judged_outputs(scorer, raw | changes)).losses().mean())

    unshuffled = max(loss({}), 1e-12)
    rises = {name: loss({name: tf.gather(raw[name], order)}) / unshuffled - 1 for name in columns}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
