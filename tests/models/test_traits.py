"""The contract of every model family: it does what its traits declare."""

import dataclasses
import typing

import families
import numpy as np
import pytest
import tensorflow as tf
from pictures import write_photos
from support import PRETRAINED, customers, new_run, output_of, spec_in, write_csv

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.models import FAMILIES, family_named
from prefect_tensorflow.objectives.embedding import VECTORS
from prefect_tensorflow.spec.models import Model, Traits, traits_of
from prefect_tensorflow.steps.train import trained_spec
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.trainer import Trainer

NETWORK = """
import keras
from prefect_tensorflow import CustomModel


class Net(CustomModel):
    def build(self, features, images, outputs):
        keras.utils.set_random_seed(0)  # As users' code often does.
        return keras.layers.Dense(outputs)(features)
"""


def table(model):
    def write(folder):
        write_csv(folder / "data.csv", customers())
        (folder / "traits_network.py").write_text(NETWORK)
        return {"model": model}

    return write


def photos(folder):
    paths = sorted(write_photos(folder).glob("photos/*/*.png"))
    write_csv(folder / "data.csv", {"photo": paths, "price": [1, 2] * 60, "churned": [p.parent.name for p in paths]})
    return {"model": {"type": "cnn", "backbone": {"source": str(PRETRAINED / "dinov2")}}}


def few_words(folder):
    settings = families.word2vec(folder)
    return settings | {"model": settings["model"] | {"vocab_size": 5}}


CASES = {
    "auto": table({"folds": 1, "networks": {"hidden_units": [4]}, "trees": {"learning_rate": 1}}),
    "linear": table("linear"),
    "dnn": table("dnn"),
    "trees": table("trees"),
    "custom": table({"type": "custom", "class": "traits_network:Net"}),
    "cnn": photos,
    "word2vec": few_words,
    "seq2seq": families.seq2seq,
    "ctc": families.ctc,
}


def test_every_family_has_settings_and_a_case():
    with_settings = {kind.model_fields["type"].default for kind in typing.get_args(typing.get_args(Model)[0])}
    assert with_settings == set(FAMILIES) == set(CASES)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_does_what_its_traits_declare(tmp_path, monkeypatch, family):
    trainers = []

    def note_the_trainer(trainer, *_):
        """Stands in for the steps of gradient descent, which take seconds to trace and show no trait."""
        trainers.append(trainer)
        return 1.0

    monkeypatch.setattr(Trainer, "advance", note_the_trainer)
    spec = spec_in(tmp_path, **CASES[family](tmp_path), train__max_steps=1)
    run, dataset = new_run(spec), output_of("preprocess", spec)
    problem = Problem.of(trained_spec(run, dataset), dataset, run.workspace, "fingerprint")
    problem = with_a_monotone_number(problem)
    model = family_named(family).fit(problem)
    rows = next(iter(problem.shards.rows(dataset.shards["train"], model.inputs, batch_size=2)))
    outputs = model.predict(rows)
    vectors = model.assets.get(VECTORS)
    pinned = model.chosen_settings.get("model", {}).get("backbone")
    is_line = bool(trainers) and "pixels" in (batch := prepared_batch(trainers[0], problem))

    observed = Traits(
        task=None if "probabilities" in outputs else task_of(outputs, model),
        needs_target=bool(dataset.schema.targets),
        learns_from_one_column=len(model.inputs) == 1,
        required_feature=required_feature(spec),
        trains_networks=bool(trainers),
        is_blend=len(model.training.members) > 1,
        can_be_monotone=rises_with_its_monotone_number(model, problem, rows),
        has_beam_search="beam_width" in model.chosen_settings.get("export", {}),
        backbone=spec.model.backbone if pinned else None,
        line_height=batch["pixels"].shape[2] if is_line else None,
        vocabulary_size=len(vectors.splitlines()) - 1 if vectors else None,
        vector_size=outputs["vector"].shape[1] if "vector" in outputs else 0,
    )
    assert observed == spec.model.traits


def with_a_monotone_number(problem):
    """The problem as it would be if the spec let every family have a monotone `age` or `price`."""
    features = [
        feature.model_copy(update={"monotone": "increasing"}) if feature.column in ("age", "price") else feature
        for feature in problem.plan.features
    ]
    return dataclasses.replace(problem, plan=problem.plan.replace(features=features))


def rises_with_its_monotone_number(model, problem, rows):
    if not (column := next(iter(problem.plan.monotone), None)):
        return False
    swept = {name: tf.gather(values, [0] * 20) for name, values in rows.items()}
    outputs = model.predict(swept | {column: tf.constant(np.linspace(0, 80, 20))})
    steps = np.diff(outputs["probabilities"][:, 1])
    return bool(steps.min() >= 0 and steps.max() > 0)


def prepared_batch(trainer, problem):
    """A training batch as the family prepares it."""
    rows = problem.shards.rows(problem.dataset.shards["train"], problem.learned_columns, batch_size=2)
    return trainer._learner.prepare(next(iter(rows)))


def task_of(outputs, model):
    if "vector" in outputs:
        return "embedding"
    return "transcription" if model.inputs[0].type == "image" else "translation"


def required_feature(spec):
    """The type of feature without which the spec is refused. A table of numbers and categories needs none."""
    if "photo" not in output_of("preprocess", spec).schema:
        return None
    without_images = spec.with_overrides(["ignore=[photo]"])
    with pytest.raises(InvalidSpecError, match="needs an image feature"):
        output_of("validate", without_images)
    return "image"


@pytest.mark.parametrize(
    ("model", "needs_target"), [("word2vec", False), ({"type": "word2vec"}, False), (None, True), ("unknown", True)]
)
def test_traits_are_known_from_the_settings_as_they_are_written(model, needs_target):
    assert traits_of(model).needs_target == needs_target
