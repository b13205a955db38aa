"""The steps as Prefect tasks, for flows of your own. Each takes the spec and the results of earlier steps."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefect_tensorflow.tasks.steps import evaluate, export, predict, preprocess, train, validate

__all__ = ["evaluate", "export", "predict", "preprocess", "train", "validate"]


def __getattr__(name: str) -> Any:
    # On first use, so that commands which run no task do not import Prefect.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.steps"), name)
