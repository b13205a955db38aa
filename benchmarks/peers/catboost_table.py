"""Trains CatBoost with its defaults, saves the model, and predicts the test rows.

Usage: python catboost_table.py JOB, where JOB is the JSON that `run_peer` in table_runs.py gives.
"""

import json
import os
import sys

import catboost
import pandas as pd

job = json.loads(sys.argv[1])
train, test = (pd.read_csv(job[split]).drop(columns=job["ignore"]) for split in ("train", "test"))
targets, _ = train.pop(job["target"]), test.pop(job["target"])
categories = list(train.select_dtypes(exclude=["number", "bool"]))
for rows in (train, test):
    rows[categories] = rows[categories].fillna("NA").astype(str)

estimator = catboost.CatBoostRegressor if job["task"] == "regression" else catboost.CatBoostClassifier
cores = len(os.sched_getaffinity(0))
model = estimator(cat_features=categories, thread_count=cores, verbose=0, allow_writing_files=False).fit(train, targets)
model.save_model(f"{job['model']}/model.cbm")
if job["task"] == "regression":
    predictions = pd.Series(model.predict(test))
else:
    predictions = pd.DataFrame(model.predict_proba(test), columns=model.classes_)
predictions.to_csv(job["predictions"], index=False)
