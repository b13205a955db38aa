import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from blends import UNIT, use_members
from support import (
    REPOSITORY,
    PowerCut,
    assert_same_weights,
    chain,
    customers,
    exhaustive,
    new_run,
    output_of,
    run_steps,
    serving,
    spec_in,
    write_csv,
)

from prefect_tensorflow.models import blend
from prefect_tensorflow.models.blend.weighing import weigh
from prefect_tensorflow.models.folds import Folds
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.models import DnnModel
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.training.checkpoints import Checkpoints
from prefect_tensorflow.training.problem import Problem

SMALL = {
    "type": "auto",
    "folds": 3,
    "networks": {"hidden_units": [32]},
    "shallow_trees": {"learning_rate": 0.3, "max_depth": 1},
    "trees": {"learning_rate": 0.3, "max_depth": 2},
    "deep_trees": {"learning_rate": 0.3, "max_depth": 3},
}


def folds_of(folder, wanted=None, **settings):
    spec = spec_in(folder, **settings)
    return Folds.of(Problem.of(spec, output_of("preprocess", spec), Workspace.of(spec), ""), wanted, 5)


def test_equal_rows_share_a_fold_whatever_their_padding_and_folds_are_even():
    columns = [Column(name="x", type="number"), Column(name="tags", type="set", repeated=True)]
    numbers, tags = np.arange(3000.0) % 1500, np.array([["a", "b"]] * 3000)
    folds = Folds(5, columns, 0)
    found = folds({"x": tf.constant(numbers), "tags": tf.constant(tags)}).numpy()
    wider = folds({"x": tf.constant(numbers), "tags": tf.constant([[*row, "", ""] for row in tags.tolist()])})
    assert found[:1500].tolist() == found[1500:].tolist() == wider.numpy()[:1500].tolist()
    assert np.bincount(found) == pytest.approx([600] * 5, rel=0.2)


@pytest.mark.slow
def test_folds_follow_the_groups_and_the_time_order_of_the_split(tmp_path, messages):
    rows = np.arange(600)
    write_csv(tmp_path / "data.csv", customers(600) | {"shop": rows % 120, "region": rows % 30, "day": rows // 6})
    assert folds_of(tmp_path, data__split={"by": "rows"}).count == 5
    entities = folds_of(tmp_path, name="entities", data__entity=["shop", "region"])
    assert [column.name for column in entities.columns] == ["shop", "region"]
    grouped = folds_of(tmp_path, name="shops", data__split={"by": "group", "column": "shop"})
    assert grouped.count == 5
    assert [column.name for column in grouped.columns] == ["shop"]
    assert folds_of(tmp_path, name="regions", data__split={"by": "group", "column": "region"}).count == 1
    assert folds_of(tmp_path, 3, name="days", data__split={"by": "time", "column": "day"}).count == 1
    assert any("later rows" in message for message in messages)


@pytest.mark.slow
def test_rows_with_equal_features_share_a_fold_whatever_their_targets_unless_few_rows_are_possible(tmp_path):
    write_csv(tmp_path / "data.csv", customers(600))
    assert {column.name for column in folds_of(tmp_path).columns} == {"age", "plan", "visits"}
    *digits, churned = np.random.default_rng(0).integers(4, size=(5, 2000))
    write_csv(tmp_path / "data.csv", dict(zip("abcd", digits, strict=True)) | {"churned": churned > 1})
    assert folds_of(tmp_path, name="few").count == 1


@pytest.mark.slow
def test_images_that_only_the_data_shows_get_dnn_and_its_stored_work(photos):
    settings = {"data__train": "photos", "target": "label", "train__max_steps": 4}
    first = chain(new_run(spec_in(photos, **settings, model={})))
    assert first.outputs.export.settings["model"] == DnnModel().model_dump()
    assert "dnn model" in (first.workspace / first.outputs.evaluate.report.path).read().decode()
    assert set(run_steps(spec_in(photos, **settings, model="dnn")).steps.values()) == {"reused"}
    assert 'auto cannot learn from the image "image"' in run_steps(spec_in(photos, **settings, model=SMALL)).reason


def shares_of(rows, always_kept=(), **noise_by_member):
    random = np.random.default_rng(0)
    truth = random.normal(size=(rows, 1))
    logits = {name: truth + random.normal(0, noise, (rows, 1)) for name, noise in noise_by_member.items()}
    targets = (truth[:, 0] + random.normal(size=rows)).astype(np.float32)
    return weigh(logits, targets, np.ones(rows), UNIT, always_kept).shares


@pytest.mark.parametrize(
    ("rows", "noises", "expected", "tolerance"),
    [
        # Independent errors are best weighed by their inverse variances.
        (20_000, {"networks": 0.4, "trees": 0.2}, {"networks": 0.2, "trees": 0.8}, 0.05),
        (20_000, {"networks": 0.2, "trees": 0.4}, {"networks": 0.8, "trees": 0.2}, 0.05),
        (10, {"networks": 0.4, "trees": 0.2}, {"networks": 0.5, "trees": 0.5}, 0.15),
    ],
)
def test_the_better_member_weighs_more_and_few_rows_prove_little(rows, noises, expected, tolerance):
    assert shares_of(rows, **noises) == pytest.approx(expected, abs=tolerance)


def test_a_member_that_adds_little_is_left_out_wherever_it_stands_unless_it_is_always_kept():
    assert shares_of(20_000, networks=0.3, trees=0.3, deep_trees=2)["deep_trees"] == 0
    assert shares_of(500, networks=1.5, trees=0.1) == {"networks": 0, "trees": 1}
    assert 0 < shares_of(500, ["networks"], networks=1.5, trees=0.1)["networks"] < 0.1


@pytest.fixture
def trees_alone(monkeypatch):
    use_members(monkeypatch, "trees", "deep_trees")


@pytest.mark.slow
def test_trees_alone_make_a_blend_for_several_targets_with_intervals(tmp_path, trees_alone):
    table = customers(600)
    write_csv(tmp_path / "data.csv", table | {"spend": np.random.default_rng(1).normal(table["age"], 3)})
    settings = {"target": ["churned", "spend"], "predictions": {"interval": 0.8}, "checks__leakage": "ignore"}
    spec = spec_in(tmp_path, model=SMALL, **settings)
    result = run_steps(spec)
    assert result.status == "published", result.reason
    assert result.metrics["churned/auc"] > 0.85
    training = output_of("train", spec).training
    names = ["churned/trees", "churned/deep trees", "spend/trees", "spend/deep trees"]
    assert [member.name for member in training.members] == names
    assert sum(member.weight for member in training.members) == pytest.approx(2)
    assert training.history
    answers = serving(result.model)(age=[50], plan=["basic"], visits=[5])
    assert answers["churned/prediction"] == ["yes"]
    assert answers["spend/lower"][0] < 50 < answers["spend/upper"][0]
    # With scores from trees that had learned the rows, the interval would be narrower than the noise allows.
    assert answers["spend/upper"][0] - answers["spend/lower"][0] > 2 * 1.28 * 3 * 0.9


@pytest.mark.slow
def test_members_weigh_the_same_if_no_rows_are_held_out(folder, trees_alone):
    spec = spec_in(folder, model=SMALL | {"folds": 1}, data__split={"validation": 0})
    training = output_of("train", spec).training
    assert [member.weight for member in training.members] == [0.5, 0.5]
    assert [member.loss for member in training.members] == [None, None]
    assert training.blended_loss is None


@pytest.mark.slow
def test_a_new_member_takes_one_file_and_its_registration_and_is_weighed_and_served(tmp_path, monkeypatch, messages):
    (tmp_path / "members").mkdir()
    shutil.copy(REPOSITORY / "tests" / "extensions" / "ridge.py", tmp_path / "members")
    monkeypatch.setattr(blend, "__path__", [*blend.__path__, str(tmp_path / "members")])
    monkeypatch.setitem(blend.MEMBERS, "ridge", "ridge:RidgeFitter")
    use_members(monkeypatch, "networks", "trees", "deep_trees", "ridge")
    x, z = np.random.default_rng(0).uniform(0, 10, (2, 400))
    write_csv(tmp_path / "data.csv", {"x": x, "z": z, "y": 3 * x - 2 * z})
    features = [{"column": name, "type": "number", "encoding": "standard"} for name in "xz"]
    spec = spec_in(tmp_path, target="y", features=features, model=SMALL | {"folds": 2}, train__max_steps=10)
    result = run_steps(spec)
    assert any("ridge (weight 1.00" in note for note in result.notes), result.reason
    members = {member.name: member for member in output_of("train", spec).training.members}
    assert list(members) == ["networks", "trees", "deep trees", "ridge"]
    assert members["ridge"].loss < members["trees"].loss / 100
    # Far outside the training rows, where only a linear model is right.
    assert serving(result.model)(x=[100, 0], z=[0, 100])["prediction"] == pytest.approx([300, -200], rel=0.01)

    # The networks are exported also with no share at all, so the next training can start from them.
    assert members["networks"].weight == 0
    assert output_of("train", spec.with_overrides(["train.warm_start=true"])).training.warm_start_version == 1
    assert not any("have no match" in message for message in messages)


@pytest.mark.slow
def test_a_blend_is_published_names_its_members_and_resumes_in_each_phase(tmp_path, messages, monkeypatch):
    write_csv(tmp_path / "data.csv", customers(600))
    settings = {"model": SMALL, "train": {"max_steps": 100, "checkpoint_every_steps": 25, "xla": False}}
    monkeypatch.setattr("prefect_tensorflow.models.blend.lanes.usable_cores", lambda: 4)
    unbroken = run_steps(spec_in(tmp_path, name="unbroken", **settings))
    assert unbroken.metrics["auc"] > 0.85, unbroken.reason
    assert any("networks (weight" in note and "trees (weight" in note for note in unbroken.notes)

    spec, save = spec_in(tmp_path, **settings), Checkpoints.save

    def save_and_die(checkpoints, checkpoint, cut):
        save(checkpoints, checkpoint)
        if checkpoints.entry(checkpoint.progress.step).path.endswith(cut):
            raise PowerCut

    # On one core the members follow each other, so each cut has a phase to itself.
    with monkeypatch.context() as patched:
        patched.setattr("prefect_tensorflow.models.blend.lanes.usable_cores", lambda: 1)
        for cut in ("/50", "/trees-25"):
            patched.setattr(Checkpoints, "save", functools.partialmethod(save_and_die, cut=cut))
            with pytest.raises(PowerCut):
                chain(new_run(spec))
            clean(new_run(spec), dry_run=False)
    assert_same_weights(run_steps(spec).model, unbroken.model)
    assert {f"Resuming from the checkpoint of step {step}." for step in (50, 100, 25)} <= set(messages)


@pytest.mark.slow
def test_held_out_losses_show_no_skill_on_labels_that_can_only_be_memorised(tmp_path):
    random = np.random.default_rng(0)
    # Measured sizes do not recur by chance, so the rows that repeat are copies.
    rows = {"code": [f"c{n}" for n in range(200)], "size": random.normal(size=200)}
    rows["churned"] = random.choice(["a", "b"], 200)
    write_csv(tmp_path / "data.csv", {name: list(values) * 3 for name, values in rows.items()})
    train = {"max_steps": 200, "weights": "latest", "xla": False, "optimizer": {"learning_rate": 0.02}}
    training = output_of(
        "train", spec_in(tmp_path, model=SMALL, train=train, features=[{"column": "code", "type": "category"}])
    ).training
    assert training.history[-1].loss < 0.1
    assert min(member.loss for member in training.members) > 0.65


@pytest.mark.slow
@pytest.mark.long
def test_ngrams_learn_the_order_of_words_and_their_unseen_forms(tmp_path):
    random, stems = np.random.default_rng(0), ["refund", "deliver", "transfer"]
    kinds, is_first = random.integers(0, 3, 600), random.random(600) < 0.5
    endings = ["".join(random.choice(list("bdgklmpz"), 5)) for _ in kinds]
    texts = [
        f"{'to bank from card' if first else 'to card from bank'} {stems[kind]}{ending}"
        for kind, first, ending in zip(kinds, is_first, endings, strict=True)
    ]
    write_csv(tmp_path / "data.csv", {"text": texts, "y": [f"{k} {f}" for k, f in zip(kinds, is_first, strict=True)]})
    settings = {"features": [{"column": "text", "type": "text"}], "train": {"max_steps": 5, "xla": False}}
    result = run_steps(spec_in(tmp_path, target="y", model=SMALL | {"folds": 2}, **settings))
    assert result.metrics["accuracy"] > 0.95, result.reason
    answers = serving(result.model)(text=["To card from bank: refunded", "to bank from card DELIVERY", ""])
    assert answers["prediction"][:2] == ["0 False", "1 True"]
    assert np.isfinite(answers["probabilities"]).all()


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("validation", [exhaustive(0.1), 0])
def test_one_fold_learns_a_number_from_text_and_starts_warm(tmp_path, messages, validation):
    random = np.random.default_rng(0)
    good, size = random.integers(0, 2, 800), random.random(800)
    remarks = [f"it was {'very good' if bit else 'bad'} on day {n}" for n, bit in enumerate(good)]
    write_csv(tmp_path / "data.csv", {"remark": remarks, "size": size, "y": 10 * good + 4 * size})
    settings = {"target": "y", "model": SMALL | {"folds": 1}, "data__split": {"validation": validation}}
    result = run_steps(spec_in(tmp_path, **settings, train={"max_steps": 100, "xla": False}))
    new = {"remark": ["it was very good on day 900", "it was bad on day 901"], "size": [0.5, 0.25]}
    predictions = serving(result.model)(**new)["prediction"]
    assert predictions == pytest.approx([12, 1], abs=1)
    warm = output_of(
        "train", spec_in(tmp_path, **settings, train={"max_steps": 5, "warm_start": True, "xla": False})
    ).training
    assert warm.warm_start_version == 1
    assert not any("have no match" in message for message in messages)
    assert any("The other members start afresh" in message for message in messages)
