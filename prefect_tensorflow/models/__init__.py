"""The model families. A new one is a module, a line here, and its settings and traits in `spec/models.py`."""

import pkgutil

from prefect_tensorflow.models.base import Family
from prefect_tensorflow.spec import Spec

FAMILIES = {
    "auto": "blend.family:Auto",
    "linear": "networks.families:Linear",
    "dnn": "networks.families:Dnn",
    "cnn": "networks.families:Cnn",
    "trees": "trees.family:Trees",
    "word2vec": "sequences.word2vec:Word2Vec",
    "seq2seq": "sequences.seq2seq:Seq2Seq",
    "ctc": "sequences.ctc:Ctc",
    "custom": "networks.families:CustomFamily",
}


def family_named(name: str) -> type[Family]:
    """Returns the family of a spec's `model.type`, imported on first use."""
    return pkgutil.resolve_name(f"{__name__}.{FAMILIES[name]}")


def family_of(spec: Spec) -> type[Family]:
    """Returns the family that fits a spec's model."""
    if spec.forecast:
        return pkgutil.resolve_name(f"{__name__}.forecast.family:Forecasting")
    return family_named(spec.model.type)
