"""What a fitted model usually predicts, as the reference for the drift of its predictions."""

import math
from collections import defaultdict

import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.export.fitted_model import FittedModel
from prefect_tensorflow.export.prediction_statistics import compared_outputs, summarise_columns
from prefect_tensorflow.export.scoring import as_outputs
from prefect_tensorflow.features import records
from prefect_tensorflow.features.privacy import shareable
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.training.problem import Problem

_ROWS, _BATCH_ROWS = 4000, 1000
_COSTLY_ROWS, _COSTLY_BATCH_ROWS = 256, 32
"""For images, beam searches and pretrained networks."""
_MOST_SHARDS = 32


def usual_predictions(model: FittedModel, problem: Problem) -> Statistics:
    """Returns the shareable statistics of the model's predictions for an even sample of the latest held-out rows.

    A refit has learned from those, and a model is surer of such rows than of new ones. So probabilities are left out
    unless the rows are still held out.
    """
    own, judged = problem.dataset.shards, (problem.judged_shards or problem.shards).dataset.shards
    held_out = own["test"] or ([] if problem.judged_shards else own["validation"])
    source = problem.shards if held_out else problem.judged_shards or problem.shards
    shards = held_out or judged["test"] or judged["validation"] or judged["train"]
    shards = shards[:: math.ceil(len(shards) / _MOST_SHARDS)]
    rows, batch_rows = _ROWS, _BATCH_ROWS
    if problem.objective.source:  # A sequence model divides a batch by itself, and is traced anew for each.
        rows = _COSTLY_ROWS
    elif any(f.type == "image" or (f.type == "text" and f.encoder) for f in problem.plan.features):
        rows, batch_rows = _COSTLY_ROWS, _COSTLY_BATCH_ROWS
    sample = source.records(shards).shard(math.ceil(sum(shard.rows for shard in shards) / rows), 0)

    outputs = compared_outputs(problem.objective).values()
    columns = [column for of_target in outputs for column in (of_target if held_out else of_target[:1])]
    chunks = defaultdict(list)
    with source.reading(), tf.device("CPU"):
        for batch in sample.batch(batch_rows):
            predicted = as_outputs(model.predict(records.parse(batch, model.inputs)))
            answers = problem.objective.prediction_columns(predicted)
            for column in columns:
                kind = None if column.type == "number" else pa.string()
                chunks[column.name].append(pa.array(answers[column.name], kind))
    statistics = summarise_columns(columns, {name: pa.concat_arrays(parts) for name, parts in chunks.items()})
    return shareable(statistics, columns, problem.spec)
