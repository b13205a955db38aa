"""The trainings of `evaluate.backtests`: the candidate's settings on less history. `evaluate` scores their models."""

from dataclasses import dataclass

from prefect_tensorflow.errors import InvalidInputError
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.runs import Backtests, Run, StoredStep
from prefect_tensorflow.steps.train import Placement, PlacementError, Training, here, spec_of
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.validation.requirements import require_time_for_backtests, require_usable


class BacktestsInputs(Inputs):
    """All that decides the models of a run's backtests."""

    part = "backtests"
    revision = 1

    data: list[str]
    """For each backtest, the fingerprint of its training."""


class _Trained(Record):
    """The stored outcome of each backtest's training: its model, or why there is none."""

    outcomes: list[Candidate | str]


class BacktestTraining(Training):
    """The training of one backtest's model."""

    kind = "backtest"
    is_one_of_several = True

    def __init__(self, run: Run, dataset: Dataset, spec: Spec, title: str, place: Placement) -> None:
        # The current model has learned from later rows, so a backtest must not start from it.
        train = spec.train.model_copy(update={"warm_start": False, "refit": False})
        super().__init__(run, dataset, spec.model_copy(update={"train": train}), place)
        self.title = title


def backtests(run: Run, dataset: Dataset, candidate: Candidate, place: Placement = here) -> Backtests:
    """Returns the backtests that the spec asks for, whose models are trained unless they are stored."""
    wanted, trainings = _wanted(run, dataset), backtest_trainings(run, dataset, candidate, place)
    outcomes = run.reuse_or_run(_AllTrainings(run, trainings)).outcomes if trainings else []
    found = Backtests([], [])
    if len(trainings) < wanted:
        enough = f"only {len(trainings)}" if trainings else "none"
        found.notes.append(f"evaluate.backtests is {wanted}, and the history is long enough for {enough}.")
    for training, outcome in zip(trainings, outcomes, strict=True):
        if isinstance(outcome, Candidate):
            found.models.append((training.dataset, outcome))
        else:
            found.notes.append(f"{training.title.capitalize()} is left out, as its rows give no model. {outcome}")
    run.outputs.backtests = found
    return found


def backtest_trainings(
    run: Run, dataset: Dataset, candidate: Candidate, place: Placement = here
) -> list[BacktestTraining]:
    """Returns as many of the spec's backtests as the history allows, oldest first."""
    if not _wanted(run, dataset):
        return []
    require_time_for_backtests(run.spec, dataset)
    earlier = views.backtests(dataset, run.spec.evaluate.backtests)
    spec = spec_of(candidate, run, dataset)
    return [
        BacktestTraining(run, view, spec, f"backtest {number} of {len(earlier)}", place)
        for number, view in enumerate(earlier, 1)
    ]


def _wanted(run: Run, dataset: Dataset) -> int:
    """Returns how many further models the spec asks for. A forecaster's backtests are origins of its one test."""
    return 0 if dataset.series else run.spec.evaluate.backtests


@dataclass
class _AllTrainings(StoredStep[_Trained]):
    """Trains each backtest's model. Its entry holds on to all of them, so that cleaning keeps them together."""

    name = "train"
    kind = title = "backtests"
    result_type = _Trained

    run: Run
    trainings: list[BacktestTraining]

    def inputs(self) -> BacktestsInputs:
        return BacktestsInputs(data=[training.entry.fingerprint for training in self.trainings])

    def produce(self, entry: Entry) -> None:
        outcomes = [self._outcome_of(training) for training in self.trainings]
        models = [outcome for outcome in outcomes if isinstance(outcome, Candidate)]
        files = [file for model in models for file in (*model.files.values(), model.probe)]
        entry.attempt().commit(_Trained(outcomes=outcomes), needs=files, uses=[model.entry for model in models])

    def _outcome_of(self, training: BacktestTraining) -> Candidate | str:
        """Returns the model, or why there is none. Early rows may lack a class, say, which is no fault of the spec."""
        run, view = self.run, training.dataset
        try:
            require_usable(training.spec, view, view.load_statistics(run.workspace), inspect_plugins(run).metrics)
            return run.reuse_or_run(training)
        except PlacementError:
            raise
        except InvalidInputError as error:
            return str(error)
