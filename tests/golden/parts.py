"""Every part of the code that has a revision, under the name by which a run says that it has changed."""

import typing

from prefect_tensorflow.objectives import OBJECTIVES, objective_named
from prefect_tensorflow.preprocessing.pieces import PieceInputs
from prefect_tensorflow.preprocessing.related.cutoffs import CutoffInputs
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.preprocessing.related.joins.buckets import JoinInputs
from prefect_tensorflow.preprocessing.related.joins.row_keys import KeysInputs
from prefect_tensorflow.preprocessing.related.tables.units import TableInputs
from prefect_tensorflow.reading.parsers import PARSERS
from prefect_tensorflow.reading.readers import ALL_READERS
from prefect_tensorflow.schema.columns import Formula
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.spec.features import FEATURE_CLASSES, Pretrained
from prefect_tensorflow.spec.forecast import Forecast
from prefect_tensorflow.spec.models import Model
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.steps.backtests import BacktestsInputs
from prefect_tensorflow.steps.evaluate import EvaluateInputs
from prefect_tensorflow.steps.experiment import AnswersInputs, ExperimentInputs
from prefect_tensorflow.steps.experiment_rows import HeldOutInputs
from prefect_tensorflow.steps.preprocess import PreprocessInputs
from prefect_tensorflow.steps.refit import RefitCheckInputs
from prefect_tensorflow.steps.series import SeriesInputs
from prefect_tensorflow.steps.train import CandidateInputs, RefitInputs, WeightsInputs
from prefect_tensorflow.steps.validate import ValidateInputs
from prefect_tensorflow.tuning.search import SearchInputs

INPUTS = (PreprocessInputs, PieceInputs, ValidateInputs, WeightsInputs, CandidateInputs, SearchInputs, EvaluateInputs)
INPUTS += (RefitInputs, RefitCheckInputs, BacktestsInputs, AnswersInputs, ExperimentInputs, HeldOutInputs)
FAMILIES = typing.get_args(typing.get_args(Model)[0])
OWNERS = {
    **{inputs.part: inputs for inputs in (*INPUTS, TableInputs, CutoffInputs, KeysInputs, JoinInputs, SeriesInputs)},
    **{f"reader {reader.format}": reader for reader in ALL_READERS},
    **{f"parser {name}": parser for name, parser in PARSERS.items()},
    **{f"encoder {name}": feature for name, feature in FEATURE_CLASSES.items()},
    **{f"objective {task}": objective_named(task) for task in OBJECTIVES},
    **{f"family {family.model_fields['type'].default}": family for family in FAMILIES},
    "forecaster": Forecast,
    "statistics": Statistics,
    "expressions": Formula,
    "history": History,
    "postprocessing": Predictions,
    "pretrained networks": Pretrained,
}


def attribute_of(part):
    return "code_revision" if OWNERS[part] is Pretrained else "revision"


def revision_of(part):
    return getattr(OWNERS[part], attribute_of(part))


def set_revision(monkeypatch, part, revision):
    monkeypatch.setattr(OWNERS[part], attribute_of(part), revision)
