"""Prints the CPU seconds of TFX's CsvExampleGen alone, without imports. Usage: tfx_records.py CSV_FOLDER OUT_DIR"""

import os
import sys

from tfx import v1 as tfx

data, root = map(os.path.abspath, sys.argv[1:3])
pipeline = tfx.dsl.Pipeline(
    pipeline_name="records",
    pipeline_root=root,
    components=[tfx.components.CsvExampleGen(input_base=data)],
    metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(f"{root}/metadata.db"),
)
before = sum(os.times()[:4])
tfx.orchestration.LocalDagRunner().run(pipeline)
print(sum(os.times()[:4]) - before)
