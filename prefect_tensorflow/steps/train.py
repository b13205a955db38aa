"""The step `train`: fits a model and saves it as a candidate."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.features.plan import feature_types, with_family
from prefect_tensorflow.features.pretrained.configs import pinned
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.subject import Subject
from prefect_tensorflow.results import Tuning
from prefect_tensorflow.spec import Spec, StepName
from prefect_tensorflow.spec.evaluation import Export
from prefect_tensorflow.spec.features import FEATURE_CLASSES, Feature, Pretrained
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.spec.training import Train
from prefect_tensorflow.steps.runs import Run, StoredStep, objective_revisions
from prefect_tensorflow.storage.entries import MANIFEST, Entry, Inputs, Manifest
from prefect_tensorflow.storage.records import without_defaults
from prefect_tensorflow.storage.sources import find, identify, without_queries
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.choices import Judged
from prefect_tensorflow.tuning.search import Search

_WITHOUT_EFFECT = ("steps_per_execution", "checkpoint_every_steps", "checkpoint_every_seconds", "device", "refit")
_SEARCH_SHARE = 0.95
"""The share of a tuned training's progress that the trials have. The rest is the export of the best one."""

log = logging.getLogger(__name__)


class WeightsInputs(Inputs):
    """All that decides a model's weights. Checkpoints and TensorBoard's logs are stored under its fingerprint."""

    part = "step train"
    revision = 3

    data: str
    """The dataset's identity."""
    features: list[Feature]
    ignore: list[str]
    model: dict[str, Any]
    """The model's settings, without the queries of URLs, which may hold a token."""
    source: dict[str, str]
    """The fingerprints of the plug-ins' code and of a backbone's file."""
    train: Train
    """With the settings that have no effect on the weights at their defaults."""
    rising_label: str | None = None
    """`evaluate.positive_label`, if a feature is monotone. It says which class that feature may favour."""
    judged_weights: str | None = None
    """For a refit: the fingerprint of the judged model's weights."""


class CandidateInputs(WeightsInputs):
    """All that decides a candidate. The revision covers the exported model apart from its weights."""

    part = "signatures"
    revision = 1

    export: Export
    predictions: Predictions
    positive_label: str | None
    """`evaluate.positive_label`, if the model's outputs are adjusted for it."""
    subject: Subject = Subject()
    tune: dict[str, Any] | None = None
    """The budget and the space of the search whose best trial is the candidate."""
    refit: str | None = None
    """The fingerprint of the `RefitInputs`, if the candidate is refitted once it has passed. A candidate's identity
    thus stands for the model that is published too, and tells whether that is the current one or was rolled back."""
    judged: str | None = None
    """For a refit: the judged model's identity."""


class RefitInputs(Inputs):
    """What decides a refit besides its candidate. The revision covers how that one's choices are taken over."""

    part = "refit"
    revision = 1

    data: str
    """The identity of all rows."""


Placement = Callable[["Training"], None]
"""Is given a training. It calls its `fit`, or has another machine do so."""


class PlacementError(InvalidSpecError):
    """`steps.train` names a place to train in that does not exist."""


class Training(StoredStep[Candidate]):
    """One training with a spec's settings."""

    name = "train"
    result_type = Candidate
    judged: Judged | None = None
    """For a refit: the model that is trained again."""
    search: Search | None = None
    """The search whose best trial it is, if any."""

    def __init__(self, run: Run, dataset: Dataset, spec: Spec, place: Placement) -> None:
        self.run, self.dataset, self.spec, self.place = run, dataset, spec, place
        self.weights = weights_inputs(run, spec, dataset)

    @cached_property
    def entry(self) -> Entry:
        return self.inputs().entry(self.run.workspace, self.kind or self.name)

    def inputs(self) -> CandidateInputs:
        spec, weights = self.spec, self.weights
        revisions = {weights.part: weights.revision, **weights.revisions, "postprocessing": Predictions.revision}
        return CandidateInputs(
            **dict(weights.replace(revisions=revisions)),
            export=spec.export.of_the_model,
            predictions=spec.predictions,
            positive_label=spec.evaluate.positive_label if spec.asks_for_postprocessing else None,
            subject=Subject.of(spec.data, self.dataset.schema, self.dataset.related),
        )

    def produce(self, entry: Entry) -> None:
        self.place(self)

    def fit(self) -> None:
        """Trains on this machine, and commits the model to the entry."""
        arguments = {"entry": self.entry, "fingerprint": self.weights.fingerprint, "judged": self.judged}
        self.run.call(heavy_half(self.spec), spec=self.spec, dataset=self.dataset, **arguments)

    def drop_progress(self) -> None:
        Checkpoints(self.run.workspace, self.weights.fingerprint).clear()


class _CandidateTraining(Training):
    """The training of the model that is judged."""

    def inputs(self) -> CandidateInputs:
        all_rows = refit_rows(self.run, self.dataset)
        return super().inputs().replace(refit=RefitInputs(data=all_rows.identity).fingerprint if all_rows else None)


class _TunedTraining(_CandidateTraining):
    """A search, whose best trial becomes the candidate."""

    search: Search

    def __init__(self, run: Run, dataset: Dataset, spec: Spec, place: Placement) -> None:
        super().__init__(run, dataset, spec, place)
        self.search = Search(run, spec, dataset, lambda trial: weights_inputs(run, trial, dataset).fingerprint)

    def inputs(self) -> CandidateInputs:
        untuned, search, budget = super().inputs(), self.search.inputs, self.spec.tune
        return untuned.replace(
            tune={"trials": budget.trials, "max_seconds": budget.max_seconds, "space": search.space},
            revisions={**untuned.revisions, search.part: search.revision},
        )

    def fit(self) -> None:
        """Takes part in the search, and ends once this or another worker has committed its best trial to the entry."""
        with progress.part(0, _SEARCH_SHARE):
            tuning = self.search.run()
        while not self.entry.load(Candidate):
            with self.search.claims.first_free(["export"]) as claimed:
                if claimed and not self.entry.load(Candidate):
                    self._export(tuning)
                    return

    def _export(self, tuning: Tuning) -> None:
        """The best trial is first stored as a run with its settings would store it, so that such a run reuses it."""
        log.info("Exporting trial %d.", tuning.best)
        best = _CandidateTraining(self.run, self.dataset, self.spec.with_settings(tuning.best_trial.settings), here)
        with progress.part(_SEARCH_SHARE, 1):
            best.fit()
        if candidate := best.entry.load(Candidate):
            self.entry.attempt().commit(
                candidate.replace(entry=self.entry.path, tuning=tuning),
                needs=[*candidate.files.values(), candidate.probe, *filter(None, [candidate.choices])],
                uses=[best.entry.path, *(self.search.entry(trial.number).path for trial in tuning.trials)],
            )

    def drop_progress(self) -> None:
        self.search.clear()


def here(training: Training) -> None:
    """The `Placement` on this machine."""
    training.fit()


def train(run: Run, dataset: Dataset, place: Placement = here) -> Candidate:
    """Returns the candidate for this dataset and spec, which is fitted unless it is stored."""
    candidate = run.outputs.train = run.reuse_or_run(candidate_training(run, dataset, place))
    return candidate


def candidate_training(run: Run, dataset: Dataset, place: Placement = here) -> Training:
    """Returns the training that gives the candidate, which is a search if the spec has a budget for one."""
    spec = trained_spec(run, dataset)
    return (_TunedTraining if spec.tune.has_budget else _CandidateTraining)(run, dataset, spec, place)


def refit_rows(run: Run, dataset: Dataset) -> Dataset | None:
    """Returns the rows that a refit learns from. None if the spec asks for none, or if it would have no more rows."""
    if not run.spec.train.refits(dataset.is_split_by_time):
        return None
    all_rows = views.for_refit(dataset)
    return all_rows if all_rows.rows.train > dataset.rows.train else None


def spec_of(candidate: Candidate, run: Run, dataset: Dataset) -> Spec:
    """Returns the `trained_spec` with the best settings of the candidate's search, if it had one."""
    spec = trained_spec(run, dataset)
    return spec.with_settings(candidate.tuning.best_trial.settings) if candidate.tuning else spec


def trained_spec(run: Run, dataset: Dataset) -> Spec:
    """Returns the run's spec with the model family for this dataset, and with each pretrained model pinned."""
    return pinned(with_family(run.spec, dataset.schema), run.workspace)


def heavy_half(spec: Spec) -> ChildFunction:
    """Returns the function that fits the model in a child process."""
    return ChildFunction("prefect_tensorflow.models.fit:fit", uses_gpu=spec.may_use_gpu)


def warm_up_for(spec: Spec, until: StepName | None) -> ChildFunction | None:
    """Returns the function whose module a run imports as soon as it has any work, unless it stops before training."""
    return None if until in ("preprocess", "validate") else heavy_half(spec)


def weights_inputs(run: Run, spec: Spec, dataset: Dataset) -> WeightsInputs:
    """Returns all that the weights of a `trained_spec` depend on."""
    sources = inspect_plugins(run).sources_under("model", "train")
    backbone = spec.model.traits.backbone
    if backbone and backbone.is_file:
        sources["backbone"] = identify(find([backbone.source], run.workspace.options), run.workspace)[0].digest
    revisions = {
        f"family {spec.model.type}": spec.model.revision,
        **{f"encoder {name}": FEATURE_CLASSES[name].revision for name in feature_types(spec, dataset.schema)},
        **objective_revisions(dataset.schema),
    }
    if spec.forecast:
        revisions["forecaster"] = spec.forecast.revision
    if backbone or any(feature.type == "text" and feature.encoder for feature in spec.features):
        revisions["pretrained networks"] = Pretrained.code_revision
    model = without_defaults(spec.model)
    return WeightsInputs(
        data=dataset.identity,
        features=spec.features_without_paths,
        ignore=sorted(spec.ignore),
        model=without_queries(model) if backbone else model,
        source=sources,
        train=_deciding_settings(spec.train),
        rising_label=spec.evaluate.positive_label if spec.monotone_columns else None,
        revisions=revisions,
    )


def _deciding_settings(settings: Train) -> Train:
    """Returns the settings with those at their defaults that have no effect on the weights."""
    defaults = Train()
    changes = {key: getattr(defaults, key) for key in _WITHOUT_EFFECT}
    changes["input"] = settings.input.model_copy(update={"cache_mb": defaults.input.cache_mb})
    return settings.model_copy(update=changes)


def revisions_of(candidate: Candidate, workspace: Workspace) -> dict[str, int]:
    """Returns the revisions of the code that made the candidate."""
    manifest = Manifest.read(workspace / candidate.entry / MANIFEST)
    return manifest.inputs["revisions"] if manifest else {}
