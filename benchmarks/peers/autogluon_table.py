"""Trains AutoGluon without its fastai models, and predicts the test rows.

Usage: python autogluon_table.py JOB, where JOB is the JSON that `run_peer` in table_runs.py gives.
"""

import importlib
import json
import os
import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}

# AutoGluon would import these as it goes, at the cost of its time limit.
for library in ("lightgbm", "catboost", "xgboost", "torch"):
    importlib.import_module(library)

job = json.loads(sys.argv[1])
train, test = (pd.read_csv(job[split]).drop(columns=job["ignore"]) for split in ("train", "test"))
task, cores = job["task"], len(os.sched_getaffinity(0))
predictor = TabularPredictor(job["target"], task, METRICS[task], path=job["model"], verbosity=1)
predictor.fit(train, excluded_model_types=["FASTAI"], num_cpus=cores, num_gpus=0, **job["settings"])
predictions = predictor.predict(test) if task == "regression" else predictor.predict_proba(test)
predictions.to_csv(job["predictions"], index=False)
