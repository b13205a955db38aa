"""The files of a cross-validation: the predictions that users look at, and the outputs that metrics need."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from prefect_tensorflow.evaluation.judged_rows import JudgedRows, dependence_columns
from prefect_tensorflow.experiments.results import Answers
from prefect_tensorflow.experiments.rows import as_judged
from prefect_tensorflow.export.scoring import ScoredRows
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.storage.entries import Attempt, StoredFile
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import pack, unpack

FOLD, LOSS = "fold", "loss"


def write_predictions(
    table: pa.Table, outputs: Outputs, folds: Indices, schema: Schema, objective: JointObjective, attempt: Attempt
) -> tuple[StoredFile, dict[str, str]]:
    """Writes the scored rows with their answers. Returns the file, and the names of their columns in it."""
    truth = {name: as_judged(table[name]) for name in objective.judged_columns}
    values = objective.prediction_columns(outputs)
    added = {field.name: pa.array(values[field.name]).cast(field.type) for field in objective.prediction_fields}
    added |= {LOSS: objective.results(truth, outputs, Evaluate()).losses(), FOLD: folds + 1}
    shown = (column.name for column in schema.columns if column.type not in ("image", "vector"))
    first = list(dict.fromkeys(filter(None, [schema.key, *dependence_columns(schema), *schema.targets])))
    others = [name for name in shown if name not in first]
    names = {name: f"{name} (input)" if name in added else name for name in (*first, *others)}
    columns = {names[name]: table[name] for name in first} | added | {names[name]: table[name] for name in others}
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns), sink)
    return attempt.write("predictions.parquet", sink.getvalue().to_pybytes()), names


def write_outputs(outputs: Outputs, objective: JointObjective, attempt: Attempt) -> StoredFile:
    arrays = [outputs[name] for name in objective.judged_outputs]
    plain = (array.astype(bytes) if array.dtype == object else array for array in arrays)
    return attempt.write("outputs.npz", pack(dict(zip(objective.judged_outputs, plain, strict=True))))


def read_predictions(answers: Answers, workspace: Workspace) -> tuple[pa.Table, Indices]:
    """The scored rows under the names of the records, and the fold of each, counted from 0."""
    table = parquet.ParquetFile(pa.BufferReader(answers.predictions.read(workspace))).read()
    return table.select(answers.names.values()).rename_columns(list(answers.names)), table[FOLD].to_numpy() - 1


def read_outputs(answers: Answers, workspace: Workspace) -> Outputs:
    arrays = unpack(answers.outputs.read(workspace))
    return {name: array.astype(object) if array.dtype.kind == "S" else array for name, array in arrays.items()}


def judged_rows(table: pa.Table, outputs: Outputs, dataset: Dataset, settings: Evaluate) -> JudgedRows:
    """The scored rows and their outputs, as a `Measurer` takes them."""
    schema = dataset.schema
    names = filter(None, [*schema.targets, schema.weight, *settings.columns, *dependence_columns(schema)])
    columns = {name: as_judged(table[name]) for name in names}
    weights = columns[schema.weight].to_numpy() if schema.weight else np.ones(len(table))
    return JudgedRows(ScoredRows(columns, [outputs], weights), schema, dataset.split.by == "time")
