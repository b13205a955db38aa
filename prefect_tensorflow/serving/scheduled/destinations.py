"""What a scoring asks of its table or file. Each is done in a child process, so that a timeout can end it."""

import logging

from prefect_tensorflow.serving.scheduled.dated_files import DatedFile
from prefect_tensorflow.serving.scheduled.scores import Scores
from prefect_tensorflow.serving.scheduled.tables import ScoreTable

Destination = ScoreTable | DatedFile

log = logging.getLogger(__name__)


def check(destination: Destination) -> None:
    destination.check()


def holds(destination: Destination, model: str, scoring: str, digests: list[str]) -> bool:
    return destination.holds(model, scoring, digests)


def write(destination: Destination, scores: Scores) -> list[str]:
    log.info("predict: writing to %s", destination.name)
    return destination.write(scores)
