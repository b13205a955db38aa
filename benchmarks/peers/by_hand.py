"""The scripts that a user would write in place of each command. The first argument names one.

They do the job and nothing else: no data checks, no gates, no report and no record of the run. Each imports only what
it needs, since that is most of its time on a small input.
"""

import sys

TREES = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.02}
ROUNDS = 1000


def features(rows):
    rows = rows.drop(columns=["id", "label"], errors="ignore")
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))


def read(path):
    import pandas as pd

    return pd.read_csv(path, engine="pyarrow")


def load(model):
    import xgboost

    return xgboost.Booster(model_file=model)


def matrix(rows):
    import xgboost

    labels = rows["label"] == "yes" if "label" in rows else None
    return xgboost.DMatrix(features(rows), labels, enable_categorical=True)


def inspect(path):
    import duckdb

    print(duckdb.sql("summarize from read_csv(?)", params=[path]))


def train(path, model):
    import xgboost

    xgboost.train(TREES, matrix(read(path)), ROUNDS).save_model(model)


def cross_validate(rows):
    import xgboost

    return xgboost.cv(TREES | {"eta": 0.1}, matrix(rows), 200, nfold=3, metrics="auc", early_stopping_rounds=20)


def experiment(path):
    print(cross_validate(read(path)))


def predict(model, path, output):
    rows = read(path)
    rows[["id"]].assign(score=load(model).inplace_predict(features(rows))).to_csv(output, index=False)


def explain(model, path, output):
    import pandas as pd

    pd.DataFrame(load(model).predict(matrix(read(path)), pred_contribs=True, approx_contribs=True)).to_csv(
        output, index=False
    )


def evaluate(model, path):
    from sklearn import metrics

    rows = read(path)
    truth, scores = rows["label"] == "yes", load(model).inplace_predict(features(rows))
    for metric in (metrics.roc_auc_score, metrics.log_loss, metrics.average_precision_score):
        print(metric(truth, scores))


def score(model, database):
    import sqlite3

    import pandas as pd

    with sqlite3.connect(database) as connection:
        rows = pd.read_sql("select * from orders", connection)
        scores = rows[["id"]].assign(score=load(model).inplace_predict(features(rows)))
        scores.to_sql("their_scores", connection, if_exists="replace", index=False)


def scorer_of_dicts(model):
    """For a few rows, looking each category's code up is many times as fast as a DataFrame."""
    import numpy as np

    booster = load(model)
    categories = booster.get_categories(export_to_arrow=True).to_arrow()
    codes = {
        name: {value: n for n, value in enumerate(values.to_pylist())} if values else None
        for name, values in categories
    }

    def score(rows):
        coded = [[own.get(row[name]) if own else row[name] for name, own in codes.items()] for row in rows]
        return booster.inplace_predict(np.array(coded, np.float32)).tolist()

    return score


def api(model):
    import fastapi
    import uvicorn

    app, score = fastapi.FastAPI(), scorer_of_dicts(model)

    @app.post("/predict")
    async def answer(request: fastapi.Request):
        return score((await request.json())["rows"])

    uvicorn.run(app, port=0, access_log=False)


def monitor(reference, current):
    from evidently import Report
    from evidently.presets import DataDriftPreset

    Report([DataDriftPreset()]).run(features(read(current)), features(read(reference))).save_html(f"{current}.html")


def related(labels, events, output):
    """Counts, sums, means and extremes over five windows, in DuckDB."""
    import duckdb

    columns = ["epoch(any_value(date) - max(time)) as recency"]
    for days in (7, 28, 91, 182, 100_000):
        within = f"filter (time >= date - interval {days} day)"
        columns += [
            f"count(time) {within}",
            *(f"avg((channel = '{c}')::int) {within}" for c in ("web", "app", "store")),
        ]
        for number in ("amount", "quantity", "discount"):
            columns += [f"{function}({number}) {within}" for function in ("sum", "avg", "min", "max")]
            columns.append(f"regr_slope({number}, epoch(time)) {within}")
    join = "read_csv($1) r left join read_csv($2) e on e.customer = r.customer and time < date"
    query = f"select {', '.join(columns)} from {join} group by r.customer, date"
    duckdb.sql(query, params=[labels, f"{events}/*.csv"]).to_parquet(output)


def fit_forecasts(history, model):
    import pandas as pd
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    rows = pd.read_csv(history, parse_dates=["time"]).set_axis(["unique_id", "ds", "y"], axis=1)
    StatsForecast([AutoETS(season_length=12)], "MS", n_jobs=-1).fit(rows).save(model)


def forecast(model, output):
    from statsforecast import StatsForecast

    StatsForecast.load(model).predict(12, level=[80]).to_csv(output)


def _pictures(folder):
    import keras

    return keras.utils.image_dataset_from_directory(folder, image_size=(32, 32), batch_size=128, shuffle=False)


def train_on_images(folder, epochs, model):
    import keras
    from keras import layers

    pictures = _pictures(folder).unbatch().cache().shuffle(100_000).batch(128)
    stages = [
        layer for n in (32, 64) for layer in (layers.Conv2D(n, 3, 1, "same", activation="relu"), layers.MaxPool2D())
    ]
    network = keras.Sequential([layers.Rescaling(1 / 255), *stages, layers.Flatten(), layers.Dense(128, "relu")])
    network.add(layers.Dense(4, "softmax"))
    network.compile("adam", "sparse_categorical_crossentropy")
    network.fit(pictures, epochs=int(epochs), shuffle=False, verbose=0)
    network.save(model)


def predict_images(model, folder, output):
    import keras
    import numpy as np

    np.savetxt(output, keras.saving.load_model(model).predict(_pictures(folder), verbose=0))


def encode(path, output):
    """all-MiniLM-L6-v2 in ONNX Runtime, with texts of like length in one batch."""
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    network, words = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
    )
    session, tokenizer = onnxruntime.InferenceSession(network), Tokenizer.from_file(words)
    tokenizer.enable_padding()
    with open(path) as file:
        texts, vectors = sorted(file.read().splitlines()[1:], key=len), []
    for start in range(0, len(texts), 32):
        ids = np.array([each.ids for each in tokenizer.encode_batch(texts[start : start + 32])])
        mask = (ids != 0).astype(np.int64)
        (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors.append((states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True))
    np.save(output, np.concatenate(vectors))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
