"""`prefect-tf promote`: publishes the model that waits for approval."""

import argparse

from prefect_tensorflow.cli import console
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.cli.flow_commands import call_flow
from prefect_tensorflow.results import RunResult
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps import overview


def promote(arguments: argparse.Namespace) -> Outcome:
    spec = Spec.load(arguments.spec, arguments.set)
    return call_flow("promotion_flow", [spec, arguments.reason, arguments.model], _describe, arguments.json)


def _describe(result: RunResult) -> Outcome:
    return result.model_dump(mode="json"), console.overview(overview.of_promotion(result))
