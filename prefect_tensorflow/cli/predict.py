"""`prefect-tf predict`: scores files with the current model."""

import argparse
import csv
from typing import Any

from prefect_tensorflow.cli import console, startup
from prefect_tensorflow.cli.outcome import Outcome
from prefect_tensorflow.cli.server_watch import call_flow
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.predict import HEAVY_HALF


def predict(arguments: argparse.Namespace) -> Outcome:
    spec = Spec.load(arguments.spec, arguments.set)
    startup.start_prefect(HEAVY_HALF)
    from prefect_tensorflow.flows.prediction import prediction_flow

    keep = [name.strip() for names in csv.reader(arguments.keep) for name in names if name.strip()]
    options = {
        "version": arguments.version,
        "keep": keep,
        "explain": arguments.explain,
        "overwrite": arguments.overwrite,
    }
    return call_flow(
        lambda: prediction_flow(spec, arguments.input, arguments.output, **options), _describe, arguments.json
    )


def _describe(result: Any) -> Outcome:
    from prefect_tensorflow.steps.overview import of_prediction

    return result.model_dump(), console.overview(of_prediction(result))
