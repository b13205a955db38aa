import pytest
from support import settings_with

from prefect_tensorflow import InvalidSpecError, Spec
from prefect_tensorflow.cli import main
from prefect_tensorflow.spec import STEPS

SMALLEST = "name: m\ndata: {train: a.csv}\ntarget: y\n"


def load(tmp_path, text, *overrides):
    (tmp_path / "spec.yaml").write_text(text)
    return Spec.load(tmp_path / "spec.yaml", overrides)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"train__optimizer": {"learning_rat": 1}},
            'train.optimizer.learning_rat: unknown key for type adam. Did you mean "learning_rate"?',
        ),
        ({"model": {"type": "linear", "hidden_units": [8]}}, "model.hidden_units: unknown key for type linear"),
        (
            {"features": [{"column": "a", "type": "catgory"}]},
            'features[0].type: "catgory" is not a choice. Did you mean "category"?',
        ),
        ({"effort": "low"}, 'effort: unknown key. Did you mean "model.effort"?'),
        ({"entity": "shop"}, 'entity: unknown key. Did you mean "data.entity"?'),
        ({"model": {"hidden_unit": [8]}}, 'unknown key for type dnn. Did you mean "hidden_units"?'),
        ({"model": {"folds": 2, "dropout": 0.2}}, "model.dropout: unknown key for type auto"),
        ({"predictions__threshold": True}, "predictions.threshold: should be a probability, or a requirement"),
        ({"train__epochs": -1}, "train.epochs: should be greater than or equal to 0"),
        ({"data__split": {"by": "time"}}, "data.split: a split by time needs a column"),
        ({"data__fields": [{"column": "a", "length": 0}]}, "data.fields[0].length: should be greater than 0"),
        ({"data": {}}, "data.train: is required"),
        ({"ignore": ["churned"]}, '"churned" is the target'),
        ({"features": [{"column": "churned", "type": "number"}]}, "cannot be both the target and a feature"),
        ({"name": "../up"}, "name: names a folder"),
        ({"version": 2}, "Upgrade prefect-tensorflow"),
        ({"root": "sftp://me:hunter2@127.0.0.1/x"}, "root: a password in a URL"),
        ({"train": {"epochs": 0, "early_stopping": False}}, "never ends"),
        ({"evaluate__gates": [{"metric": "auc"}]}, "evaluate.gates[0]: a gate needs"),
    ],
)
def test_a_mistake_is_refused_with_its_place(settings, expected):
    with pytest.raises(InvalidSpecError) as refusal:
        Spec.parse(settings_with(**settings))
    assert expected in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_relative_paths_start_at_the_specs_folder(tmp_path):
    spec = load(tmp_path, "name: m\ndata: {train: 'a.csv, b/*.csv', test: 's3://b/x,y.csv'}\ntarget: y")
    assert spec.data.train == [f"{tmp_path}/a.csv", f"{tmp_path}/b/*.csv"]
    assert spec.data.test == ["s3://b/x,y.csv"]
    assert spec.root == f"{tmp_path}/runs"


def test_a_file_with_a_comma_in_its_name_is_one_pattern(tmp_path):
    (tmp_path / "a, b.csv").touch()
    assert load(tmp_path, SMALLEST, "data.train=a, b.csv").data.train == [f"{tmp_path}/a, b.csv"]


def test_a_path_in_a_later_override_is_resolved_from_the_working_directory(tmp_path, monkeypatch):
    spec = load(tmp_path, SMALLEST)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    changed = spec.with_overrides(["data.train=new.csv"])
    assert changed.data.train == [f"{tmp_path}/here/new.csv"]
    assert changed.root == spec.root


def test_yaml_leaves_names_as_they_are_written(tmp_path):
    spec = load(
        tmp_path, SMALLEST + "ignore: [no, on, 007, 2024, 2024-01-01]\ntrain: {optimizer: {learning_rate: 1e-3}}"
    )
    assert spec.ignore == ["no", "on", "007", "2024", "2024-01-01"]
    assert spec.train.optimizer.learning_rate == 0.001


def test_overrides_reach_into_sections_and_lists(tmp_path):
    text = SMALLEST + "evaluate: {gates: [{metric: auc, min: 0.5}]}"
    spec = load(tmp_path, text, "evaluate.gates.0.min=0.9", "model.hidden_units=[4, 2]")
    assert spec.evaluate.gates[0].min == 0.9
    assert spec.model.hidden_units == [4, 2]


@pytest.mark.parametrize(
    ("text", "overrides", "family"),
    [
        ("", [], "auto"),
        ("model: {}", [], "auto"),
        ("train: {epochs: 3, optimizer: sgd}", ["train.optimizer.momentum=0.5"], "auto"),
        ("", ["model.folds=3"], "auto"),
        ("model: {networks: {dropout: 0.2}}", [], "auto"),
        ("model: {hidden_units: [128, 64]}", [], "dnn"),
        ("model: {activation: gelu}", [], "dnn"),
        ("", ["model.dropout=0.2"], "dnn"),
        ("model: cnn", ["model.dropout=0.2"], "cnn"),
    ],
)
def test_the_family_is_auto_unless_a_type_or_a_networks_key_says_otherwise(tmp_path, text, overrides, family):
    spec = load(tmp_path, SMALLEST + text, *overrides)
    assert spec.model.type == Spec.parse(spec.model_dump(mode="json")).model.type == family


def test_images_and_sequences_keep_their_network_unless_a_blend_is_set_up(tmp_path):
    plain, blend = load(tmp_path, SMALLEST), load(tmp_path, SMALLEST, "model.folds=3")
    families = {kind: plain.for_features(["number", kind]).model.type for kind in ("text", "set", "image", "sequence")}
    assert families == {"text": "auto", "set": "auto", "image": "dnn", "sequence": "dnn"}
    assert blend.for_features(["image"]) == blend


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SMALLEST + "target: z", 'line 4: the key "target" is repeated'),
        ("name: [", "not valid YAML"),
        ("a: &a [*a]", "aliases expanded"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases expanded"),
        ("", "a spec is a YAML mapping"),
    ],
    ids=["repeated key", "syntax", "cycle", "alias bomb", "empty"],
)
def test_bad_yaml_is_refused(tmp_path, text, expected):
    with pytest.raises(InvalidSpecError, match=expected):
        load(tmp_path, text)


def test_a_spec_survives_prefects_round_trip():
    spec = Spec.parse(settings_with(train__optimizer={"type": "ftrl", "l1": 0.1}, steps__validate__retries=0))
    assert Spec.model_validate(spec.model_dump(mode="json")) == spec


def test_every_field_is_described():
    schema = Spec.model_json_schema()
    for section in [schema, *schema["$defs"].values()]:
        undescribed = [
            name
            for name, field in section.get("properties", {}).items()
            if not {"description", "$ref", "const"} & set(field)
        ]
        assert not undescribed, section["title"]


def test_the_command_offers_every_step(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    assert ", ".join(STEPS) in " ".join(capsys.readouterr().out.split())


def test_a_baseline_may_be_only_the_name_of_its_column():
    spec = Spec.parse({"name": "a", "data": {"train": "a.csv"}, "target": "y", "evaluate": {"baseline": "last_month"}})
    assert spec.evaluate.baseline.column == "last_month"
