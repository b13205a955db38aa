"""Objectives: a file for each kind of target, with its head, metrics, charts and postprocessing.

`base` has the interface, and `joint` makes one objective of all the targets of a model. The flow's process loads
objectives too, so TensorFlow, SciPy and matplotlib are imported only when they are first used.
"""

import pkgutil

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.objectives.base import Objective
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec import Spec

# By name, so that a run imports only the libraries that its own metrics need.
OBJECTIVES = {
    "classification": "classification.objective:Classification",
    "regression": "regression:Regression",
    "multilabel": "multilabel:Multilabel",
    "forecast": "forecast:Forecast",
    "translation": "text:Translation",
    "transcription": "text:Transcription",
    "embedding": "embedding:Embedding",
}
_TASK_OF_TYPE = {"category": "classification", "number": "regression", "set": "multilabel"}


def objective_named(task: str) -> type[Objective]:
    """The objective of a task, imported on first use."""
    if task not in OBJECTIVES:
        raise InvalidSpecError(f"This release does not know the task {quoted(task)}. Upgrade prefect-tensorflow.")
    return pkgutil.resolve_name(f"{__name__}.{OBJECTIVES[task]}")


def declared_objective(spec: Spec) -> type[Objective]:
    """The objective that the spec or its model family names. The base class stands for one yet to be inferred."""
    task = spec.declared_task
    return objective_named(task) if task else Objective


def infer_task(target: Column) -> str:
    """The task that the type of a target's column suggests."""
    if target.type not in _TASK_OF_TYPE:
        advice = "Set task: classification to take its values as labels."
        raise InvalidSpecError(f"target: column {quoted(target.name)} is of type {target.type}. {advice}")
    return _TASK_OF_TYPE[target.type]
