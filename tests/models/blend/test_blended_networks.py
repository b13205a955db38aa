import pytest
from blends import use_members
from support import customers, run_steps, spec_in, weights_of, write_csv

from prefect_tensorflow.models.blend import networks


@pytest.mark.slow
@pytest.mark.long
def test_width_follows_the_rows_unless_the_networks_start_warm(tmp_path, monkeypatch, messages):
    use_members(monkeypatch, "networks")
    monkeypatch.setattr(networks, "_MANY_ROWS", 500)

    def width(**train):
        settings = {"model": {"type": "auto", "folds": 1}, "data__train": "*.csv", "evaluate__default_gate": False}
        model = run_steps(spec_in(tmp_path, **settings, train={"max_steps": 60, **train})).model
        return max(weights.shape[1] for weights in weights_of(model) if weights.shape[2:] == (2,))  # Of the logits.

    write_csv(tmp_path / "1.csv", customers())
    assert width() == 64
    write_csv(tmp_path / "2.csv", customers(seed=1))
    assert width(warm_start=True) == 64
    assert not any("have no match" in message or "so training starts afresh" in message for message in messages)
    assert width() == 128
