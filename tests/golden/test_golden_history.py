"""The features that a related table gives. Stored ones are reused for as long as the revision of `History` stays."""

import pyarrow as pa
import recording

from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, RelatedFeature, TableSchema

HOUR = 3600.0


def test_the_features_are_the_recorded_ones():
    columns = [Column(name="amount", type="number"), Column(name="kind", type="category")]
    schema = TableSchema(name="orders", columns=columns, join={"customer": "customer"}, time="time", delay="2h")
    events = [
        {
            KEY: "ab"[n % 5 == 0],
            TIME: n // 3 * HOUR,
            "amount": n * 7 % 11 / 3 if n % 4 else None,
            "kind": "xyz"[n % 7 % 3],
        }
        for n in range(400)
    ]
    wanted = {
        **{name: {"statistic": name} for name in ("count", "since_latest", "since_first", "gap")},
        **{name: {"statistic": name, "column": "amount"} for name in ("latest", "sum", "mean", "min", "max", "trend")},
        "share": {"statistic": "share", "column": "kind", "value": "y"},
        **{
            expression: {"statistic": "custom", "expression": expression, "where": "amount > 1"}
            for expression in (
                "sum(amount)",
                "first(kind)",
                "mode(kind)",
                "median(amount)",
                "max(time)",
                "count(*) > 9",
            )
        },
    }
    features = [RelatedFeature(name=name, window="4d", **settings) for name, settings in wanted.items()]
    requests = pa.table({KEY: ["a", "a", "b", "c"], TIME: [2 * HOUR, 120 * HOUR, 50 * HOUR, 50 * HOUR]})
    joined = History(schema, pa.Table.from_pylist(events)).features(features, requests)
    recording.check("history", ["history"], joined.columns.to_pydict(), tolerance=1e-12)
