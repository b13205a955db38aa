"""The records that cutoffs, outcomes and related tables give. They are reused for as long as the revisions stay."""

import recording
from stored import records_in
from support import chain, new_run, spec_in, write_csv

from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.spec.data import SPLITS

PARTS = ["related tables", "cutoffs", "keys of rows", "joins", "history"]
KEPT = ["customer", "cutoff", "spent", "recent", "earlier labels: mean spent, all time"]


def test_the_joined_records_are_the_recorded_ones(tmp_path):
    days = range(0, 250, 7)
    orders = {"customer": [f"00{day % 3}" for day in days], "day": days, "amount": [day % 11 / 4 for day in days]}
    write_csv(tmp_path / "orders.csv", orders)
    aggregates = [{"column": "recent", "expression": "sum(amount)", "within": 40}]
    data = {
        "entity": "customer",
        "label_horizon": 25,
        "related": [{"name": "orders", "files": "orders.csv", "time": "day", "delay": 2, "aggregates": aggregates}],
        "cutoffs": {"table": "orders", "every": 25, "active_within": 15},
        "outcomes": [{"column": "spent", "table": "orders", "expression": "sum(amount)"}],
    }
    spec = spec_in(tmp_path, data=data, target="spent", features=[{"column": KEPT[-1], "type": "number"}])
    run = chain(new_run(spec), "preprocess")
    records = [tfrecord.decode(record) for split in SPLITS for record in records_in(run, split)]
    recording.check("joins", PARTS, {name: [str(record.get(name, [None])[0]) for record in records] for name in KEPT})
