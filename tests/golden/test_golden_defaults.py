"""The spec's defaults that enter results. Fingerprints leave them out, so only a revision can show that one changed."""

import pytest
import recording
from pydantic import BaseModel

from prefect_tensorflow.spec import data, evaluation, features, forecast, models, predictions, training

WITHOUT_EFFECT = {
    *("steps_per_execution", "checkpoint_every_steps", "checkpoint_every_seconds", "device", "cache_mb"),
    *("keep", "max_bad_fraction"),
}
SECTIONS = {
    "step preprocess": [data.Data, data.Split, data.DataField],
    "step validate": [evaluation.Checks],
    "step train": [
        *(training.Train, training.Input, training.Validation),
        *(training.Adam, training.AdamW, training.Sgd, training.Ftrl),
    ],
    "step evaluate": [evaluation.Evaluate, evaluation.Gate],
    "postprocessing": [predictions.Predictions, predictions.Threshold],
    "signatures": [evaluation.Export],
    "encoder number": [features.NumberFeature],
    "encoder category": [features.CategoryFeature],
    "encoder timestamp": [features.TimestampFeature],
    "encoder text": [features.TextFeature, features.TextEncoderSpec],
    "encoder set": [features.SetFeature],
    "encoder vector": [features.VectorFeature],
    "encoder image": [features.ImageFeature],
    "encoder sequence": [features.SequenceFeature],
    "series": [forecast.Forecast],
    "family dnn": [models.DnnModel],
    "family cnn": [models.CnnModel, features.Backbone],
    "family auto": [models.AutoModel],
    "family trees": [models.TreesModel],
    "family word2vec": [models.Word2VecModel],
    "family seq2seq": [models.Seq2SeqModel],
    "family ctc": [models.CtcModel],
}


def as_data(default):
    """A default that is a section is given by its name, since its own defaults are listed apart."""
    return type(default).__name__ if isinstance(default, BaseModel) else default


@pytest.mark.parametrize("part", SECTIONS)
def test_the_defaults_are_the_recorded_ones(part):
    defaults = {
        f"{section.__name__}.{name}": as_data(field.default)
        for section in SECTIONS[part]
        for name, field in section.model_fields.items()
        if not field.is_required() and name not in WITHOUT_EFFECT
    }
    recording.check(f"defaults-{part.replace(' ', '-')}", [part], defaults, tolerance=0)
