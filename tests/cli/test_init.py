"""The spec that `prefect-tf init` prints."""

import re

import pytest
import yaml
from series_data import sales
from support import customers, write_csv

from prefect_tensorflow import Spec
from prefect_tensorflow.cli import main


def test_init_prints_a_spec_that_loads_also_with_its_features_listed(tmp_path, capsys):
    path = write_csv(tmp_path / "my data: 1.csv", customers(**{"a: #b\n'c'": range(400), "null": [1, 2] * 200}))
    assert main(["init", str(path), "--target", "churned"]) == 0
    text = capsys.readouterr().out
    (tmp_path / "spec.yaml").write_text(text.replace("# features:", "features:").replace("#   - {", "  - {"))
    spec = Spec.load(tmp_path / "spec.yaml")
    assert spec.data.train == [str(path)]
    assert spec.task == "classification"
    assert spec.model.type == "auto"
    assert [feature.column for feature in spec.features] == ["age", "plan", "visits", "a: #b\n'c'", "null"]


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        (["a.en", "--set", "data.parallel=[en, fr]"], "seq2seq"),
        (["a.en", "--set", "model=word2vec"], "word2vec"),
        (["a.csv", "--target", "fr"], "seq2seq"),
    ],
)
def test_init_writes_specs_for_sequence_models(tmp_path, monkeypatch, capsys, arguments, model):
    monkeypatch.chdir(tmp_path)
    texts = {"en": [f"one of {n} apples" for n in range(9)], "fr": [f"une des {n} pommes" for n in range(9)]}
    write_csv(tmp_path / "a.csv", texts)
    for language, lines in texts.items():
        (tmp_path / f"a.{language}").write_text("\n".join(lines))
    assert main(["init", *arguments]) == 0
    (tmp_path / "spec.yaml").write_text(capsys.readouterr().out)
    assert Spec.load("spec.yaml").model.type == model


@pytest.mark.parametrize(
    ("target", "keys"), [("churned", {"threshold"}), ("age", {"interval"}), ("tags", {"task"}), ("plan", set())]
)
def test_init_mentions_the_keys_that_fit_the_file(tmp_path, capsys, target, keys):
    path = write_csv(tmp_path / "data.csv", customers(tags=["a", "b", "a|b", "c"] * 100, day=["2024-01-31"] * 400))
    assert main(["init", str(path), "--target", target]) == 0
    text = capsys.readouterr().out
    mentioned = set(re.findall(r"^ *# +(where|derive|time|threshold|interval|task):", text, re.MULTILINE))
    assert mentioned == {"where", "derive", "time", *keys}
    spec = Spec.parse(
        yaml.safe_load(re.sub(r"# (?=where:|derive:|time:|predictions:|  threshold:|  interval:)", "", text))
    )
    assert spec.data.time == "day"
    assert bool(spec.data.where)
    assert len(spec.data.derive) == 1


def test_init_takes_several_targets_and_offers_no_feature_that_gives_one_away(tmp_path, capsys):
    path, derived = write_csv(tmp_path / "data.csv", customers()), "data.derive=[{column: old, expression: age > 40}]"
    assert main(["init", str(path), "--target", "churned", "--target", "old", "--set", derived]) == 0
    text = capsys.readouterr().out
    assert yaml.safe_load(text)["target"] == ["churned", "old"]
    assert text.count("derive:") == 1
    assert re.findall(r"#   - \{column: (\w+)", text) == ["plan", "visits"]


def test_init_names_the_network_that_images_get(photos, capsys):
    assert main(["init", str(photos / "photos"), "--target", "label"]) == 0
    assert "model: dnn" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(("series", "entity"), [(12, "store"), (1, None)])
def test_init_prints_a_forecast_with_the_roles_that_the_rows_show(tmp_path, capsys, series, entity):
    frame = sales(series, 60, columns=["price"])
    frame.drop(columns=[] if entity else ["store"]).to_csv(tmp_path / "sales.csv", index=False)
    assert main(["init", str(tmp_path / "sales.csv"), "--target", "units", "--horizon", "7"]) == 0
    text = re.sub("# (known|quantiles|frequency|season|gaps):", r"\1:", capsys.readouterr().out)
    spec = Spec.parse(yaml.safe_load(text))
    assert (spec.data.entity, spec.data.time) == (entity, "date")
    assert (spec.forecast.horizon, spec.forecast.known) == (7, ["price"])
