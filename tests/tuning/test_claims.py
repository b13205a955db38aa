"""How workers divide a search. Nothing here trains."""

import time

from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.tuning.claims import Claims


def test_a_claim_is_passed_over_until_it_falls_silent_and_its_worker_then_knows(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 60)
    one, other = (Claims(Workspace(url=str(tmp_path)), "search", workers=2) for _ in range(2))
    with one.first_free(["1", "2"]) as first:
        with other.first_free(["1", "2"]) as second:
            assert (first, second) == ("1", "2")
        assert one.still_holds("1")

        monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.01)
        time.sleep(0.02)
        with other.first_free(["1", "3"]) as taken_over:
            assert taken_over == "1"
            assert other.still_holds("1")
            assert not one.still_holds("1")
