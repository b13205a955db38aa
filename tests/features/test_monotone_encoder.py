import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import TrainingData
from prefect_tensorflow.features.transform import Transform
from prefect_tensorflow.models.networks.monotone import MonotoneTerms
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.features import NumberFeature

COLUMNS = {
    "codes and marks": np.append(np.arange(2000.0) % 7, [-9999] * 20),
    "a long tail": np.exp(np.random.default_rng(0).normal(0, 3, 2000)),
    "a constant": np.full(50, 3.0),
    "no value": np.full(50, np.nan),
}
HUGE = np.array([1e4, 1e7, 1e20, 1e40, np.finfo(float).max])
SWEEP = np.unique([*-HUGE, -9999, *np.linspace(-3, 9, 121), *HUGE])


@pytest.mark.parametrize("encoding", ["auto", "none", "standard", "min_max", "bins", "piecewise"])
@pytest.mark.parametrize("training", COLUMNS)
def test_any_weights_keep_the_order_and_the_other_inputs_stay_the_same(encoding, training):
    column, random = Column(name="x", type="number"), np.random.default_rng(0)
    statistics = summarise([column], {"x": Cells.of(pa.array(COLUMNS[training], from_pandas=True))}, 100)
    feature = NumberFeature(column="x", encoding=encoding, monotone="increasing")
    transform = Transform([feature], {"x": column}, TrainingData(statistics, None))
    inputs = transform({"x": tf.constant(SWEEP)})
    assert set(inputs) == {"dense", "rising"}
    assert not inputs["dense"].numpy().any()

    terms = MonotoneTerms(transform, {"x": [1, -1]}, width=1, networks=3)
    terms.set_weights([random.normal(size=weight.shape) for weight in terms.weights])
    logits = terms(inputs, tf.ones([3, len(SWEEP), 1])).numpy()
    assert np.isfinite(logits).all()
    steps = np.diff(logits, axis=1) * [1, -1]
    assert steps.min() >= 0
    assert steps.max() > 0 or training in ("a constant", "no value")
