"""Reads the log of what was scored."""

import pyarrow as pa

from prefect_tensorflow.serving.log import files
from prefect_tensorflow.storage.workspace import Workspace


def logged(spec, status=None):
    """The entries as dicts, oldest first."""
    found = [file for file in files.find(Workspace.of(spec)) if status in (None, file.stamp.status)]
    return [row for file in found for batch in file.batches() for row in pa.table(batch).to_pylist()]
