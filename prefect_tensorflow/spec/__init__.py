"""The spec: one pydantic model that is the YAML file, the Python argument and the form in the Prefect UI."""

from prefect_tensorflow.spec.root import Spec
from prefect_tensorflow.spec.runtime import STEPS, StepName

__all__ = ["STEPS", "Spec", "StepName"]
