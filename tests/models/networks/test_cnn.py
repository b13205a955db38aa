"""Networks that learn from images, from the files to the exported model."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from families import trained_model
from pictures import encoded, label, picture
from PIL import Image
from support import (
    SHARED,
    assert_same_weights,
    interrupt,
    long,
    needs_shared,
    new_run,
    run_steps,
    serving,
    spec_in,
    write_csv,
)

from prefect_tensorflow.steps.file_scoring import predict


@pytest.mark.slow
def test_class_folders_train_resume_and_serve_encoded_bytes(photos):
    settings = {"data__train": "photos", "target": "label", "model": "cnn", "train__checkpoint_every_steps": 20}
    settings["features"] = [{"column": "image", "type": "image", "flip": "horizontal", "crop": 0.9}]
    spec = spec_in(photos, **settings)
    interrupt(spec, 20)
    result = run_steps(spec)
    assert result.metrics["accuracy"] == 1
    assert_same_weights(result.model, trained_model(spec_in(photos, name="unbroken", **settings)))

    exif = Image.Exif()
    exif[0x0112] = 6
    large = picture(1).resize((333, 101))
    on_its_side = large.rotate(90, expand=True)
    files = [encoded(large), encoded(on_its_side, exif=exif), encoded(on_its_side, "JPEG", exif=exif)]
    outputs = serving(result.model)(image_bytes=[*files, encoded(large, "JPEG"), encoded(picture(2), "GIF"), b""])
    assert outputs["prediction"][:5] == ["top", "top", "top", "top", "plain"]
    assert outputs["probabilities"][0] == pytest.approx(outputs["probabilities"][1])
    predict(new_run(spec), [str(photos / "photos")], str(photos / "out.jsonl"))
    rows = [json.loads(line) for line in (photos / "out.jsonl").read_text().splitlines()]
    assert len(rows) == 120
    assert rows[0]["key"] == "plain/000.png"
    assert all(row["key"].startswith(row["prediction"]) for row in rows)

    for number in range(120):
        picture(number + 1).save(photos / "photos" / label(number) / f"{number:03}.png")
    assert "labels are suspect" in run_steps(spec).reason


@pytest.mark.slow
@pytest.mark.parametrize(("trainable", "flip"), [(False, None), long(False, "horizontal"), long(True, None)])
def test_a_backbone_from_a_file_mixes_with_other_features(photos, trainable, flip):
    convolution = keras.layers.Conv2D(7, 3, activation="relu", kernel_initializer=keras.initializers.GlorotUniform(0))
    layers = [keras.Input([12, 16, 3]), convolution, keras.layers.BatchNormalization()]
    (backbone := keras.Sequential(layers)).save(photos / "backbone.keras")
    table = {"photo": [f"photos/{label(n)}/{n:03}.png" for n in range(120)], "price": [n % 7 for n in range(120)]}
    write_csv(
        photos / "data.csv",
        table | {"about": [f"a picture with number {n}" for n in range(120)], "label": list(map(label, range(120)))},
    )
    model = {"type": "cnn", "backbone": {"source": "backbone.keras", "trainable": trainable}}
    features = [{"column": "photo", "type": "image", "flip": flip}]
    result = run_steps(
        spec_in(
            photos,
            target="label",
            model=model,
            features=features,
            train={"max_steps": 300, "optimizer": {"learning_rate": 0.003}},
        )
    )
    assert result.features == {"image": ["photo"], "number": ["price"], "text": ["about"]}
    assert result.metrics["auc"] == 1
    loaded = tf.saved_model.load(result.model)
    (kernel,) = (
        v for v in (*loaded.weights, *loaded.resources) if isinstance(v, tf.Variable) and v.shape == (3, 3, 3, 7)
    )
    assert np.array_equal(kernel, backbone.get_weights()[0]) != trainable


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "target", "metric", "least"),
    [
        ("mnist-example.tfrecord", "image_class", "accuracy", 0.8),
        ("taxi-example.tfrecord.gz", "payment_type", "accuracy", 0.8),
    ],
)
def test_the_public_tfrecords_train_as_they_are(tmp_path, file, target, metric, least):
    result = run_steps(spec_in(tmp_path, data__train=str(SHARED / "tfrecords" / file), target=target, train={}))
    assert result.status == "published", result.reason
    assert result.metrics[metric] > least
