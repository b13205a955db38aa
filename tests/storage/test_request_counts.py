"""How many requests a run makes of S3."""

import uuid
from collections import Counter

import pytest
from aiobotocore.httpsession import AIOHTTPSession
from pictures import encoded, label, picture
from support import chain, customers, spec_in, write_csv

from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.workspace import Workspace

pytestmark = pytest.mark.slow

FOR_EACH_NEW_FILE = {
    "hash the file: open it, read it, see that it has not changed": Counter(HEAD=2, GET=1),
    "look for a stored piece": Counter(GET=1),
    "preprocess the file, in the same three requests": Counter(HEAD=2, GET=1),
    "write three shards, their statistics and the manifest, and check each size": Counter(PUT=5, HEAD=5),
    "check the lease before the manifest is written": Counter(GET=1),
    "load the piece: its manifest, a listing of its stamps, and its statistics": Counter(GET=3),
    "read each shard once": Counter(GET=3),
    "read the test shard for the model's usual predictions, which take up to 32 of them": Counter(GET=1),
}


@pytest.fixture
def counted(s3, monkeypatch):
    """Runs the steps, and gives the run and the HTTP requests that it sent, counted by method."""
    sent, send = Counter(), AIOHTTPSession.send

    def counting(session, request):
        sent[request.method] += 1
        return send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", counting)
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 600)  # Heartbeats follow the time, and not the files.

    def count(spec, until="export"):
        sent.clear()
        run = chain(Run(spec, Workspace.of(spec, {"s3": s3.options}), in_process=True), until)
        return run, sent.copy()

    return count


@pytest.mark.long
def test_a_new_file_costs_25_requests_and_an_unchanged_one_none_but_damage_is_seen(s3, counted, tmp_path):
    first, again = {}, {}
    few, many = 6, 12  # Inference and the checks read up to six files once more.
    for files in (few, many):
        url = f"s3://bucket/{uuid.uuid4().hex}"
        for day in range(files):
            file = write_csv(tmp_path / "day.csv", customers(100, seed=day))
            s3.fs.put_file(str(file), f"{url}/days/{day}/part.csv")
        spec = spec_in(tmp_path, name=f"of-{files}", root=url, data__train=f"{url}/days/*/*.csv", beam__workers=1)
        first[files] = counted(spec)[1]
        run, again[files] = counted(spec)
        assert set(run.statuses.values()) == {"reused"}
    each = sum(FOR_EACH_NEW_FILE.values(), Counter())
    assert first[many] - first[few] == {method: (many - few) * count for method, count in each.items()}
    assert first[many].total() - many * each.total() < 300  # The steps' own results, and the model's files.
    assert again[many] == again[few]
    assert 5 < again[few].total() < 80

    damaged, missing = (run.outputs.preprocess.shards["train"][index].file for index in (3, 9))
    for harm in (
        (run.workspace / missing.path).remove,
        lambda: (run.workspace / damaged.path).write(bytes(damaged.size)),
    ):
        harm()
        mended = counted(spec, "preprocess")[0]
        assert mended.statuses["preprocess"] == "ran"
        assert mended.outputs.preprocess.files_processed == 1


@pytest.mark.long
def test_the_images_that_a_table_names_are_checked_by_listing_their_folder(s3, counted, tmp_path):
    url, names = f"s3://bucket/{uuid.uuid4().hex}", [f"images/{number}.png" for number in range(60)]
    s3.fs.pipe({f"{url}/{name}": encoded(picture(number)) for number, name in enumerate(names)})
    table = write_csv(tmp_path / "table.csv", {"photo": names, "churned": list(map(label, range(60)))})
    s3.fs.put_file(str(table), f"{url}/table.csv")
    spec = spec_in(tmp_path, data__train=f"{url}/table.csv", beam__workers=1)
    counted(spec, "preprocess")
    run, requests = counted(spec, "preprocess")
    assert run.statuses["preprocess"] == "reused"
    assert requests.total() < 10
    s3.fs.pipe_file(f"{url}/{names[9]}", encoded(picture(100)))
    assert counted(spec, "preprocess")[0].statuses["preprocess"] == "ran"


def test_a_missing_bucket_is_named(counted, tmp_path):
    with pytest.raises(InvalidSpecError, match="root: The bucket s3://absent does not exist"):
        counted(spec_in(tmp_path, root="s3://absent/runs"))
