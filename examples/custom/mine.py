import keras
import numpy as np

from prefect_tensorflow import CustomMetric, CustomModel


class WideAndDeep(CustomModel):
    def __init__(self, width):
        self.width = width

    def build(self, features, images, outputs):
        deep = keras.layers.Dropout(0.2)(keras.layers.Dense(self.width, "gelu")(features))
        return keras.layers.Dense(outputs)(keras.layers.Concatenate()([features, deep]))


class WorstRecall(CustomMetric):
    name = "worst_recall"

    def compute(self, truth, outputs, weights):
        right = outputs["prediction"] == truth
        return min(np.average(right, weights=weights * (truth == label)) for label in set(truth[weights > 0]))
