"""The settings that are searched if a spec names none."""

from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.spec.tuning import Dimension

_LEARNING_RATES = {"adam": (3e-4, 0.02), "adamw": (3e-4, 0.02), "sgd": (2e-3, 0.2), "ftrl": (0.02, 2.0)}
_ADAM_RATES_OF_FAMILIES = {"linear": (1e-3, 0.1), "word2vec": (1e-3, 0.1), "auto": (1e-3, 0.02)}
"""Without hidden layers, Adam takes larger steps. A blend's networks have too few steps for the smallest rates."""
_DROPOUT = Dimension(key="dropout", low=0, high=0.5)
_ACTIVATION = Dimension(key="activation", values=["relu", "gelu", "silu"])
_HIDDEN_UNITS = [[64], [128, 64], [256, 128], [128, 128, 128], [256, 256, 256], [512, 256]]
_TREE_REGULARISATION = [
    Dimension(key="min_child_weight", low=0.1, high=30, log=True),
    Dimension(key="row_share", low=0.5, high=1),
    Dimension(key="column_share", low=0.2, high=1),
    Dimension(key="l2", low=0.1, high=30, log=True),
]
_WIDTH = Dimension(key="dimension", values=[64, 128, 256])

_UNDER_MEMBER = {
    "networks": [_ACTIVATION, _DROPOUT],
    "shallow_trees": [Dimension(key="max_depth", low=1, high=3), *_TREE_REGULARISATION],
    "trees": [Dimension(key="max_depth", low=4, high=7), *_TREE_REGULARISATION],
    "deep_trees": [Dimension(key="max_depth", low=8, high=12), *_TREE_REGULARISATION],
}
"""The spaces of a blend's members. Their depths do not overlap, since members that become alike gain nothing by being
blended. Widths and the trees' learning rates are left to `effort`: a search would drift to the slowest trials."""

_UNDER_MODEL = {
    "dnn": [Dimension(key="hidden_units", values=_HIDDEN_UNITS), _ACTIVATION, _DROPOUT],
    "trees": [
        Dimension(key="learning_rate", low=0.02, high=0.2, log=True),
        Dimension(key="max_depth", low=3, high=10),
        *_TREE_REGULARISATION,
    ],
    "cnn": [Dimension(key="hidden_units", values=[[64], [128], [256], [256, 128]]), _DROPOUT],
    "word2vec": [Dimension(key="dimension", values=[50, 100, 200, 300])],
    "seq2seq": [_WIDTH, Dimension(key="layers", low=1, high=4), Dimension(key="dropout", low=0, high=0.3)],
    "ctc": [_WIDTH, Dimension(key="layers", low=2, high=6), Dimension(key="dropout", low=0, high=0.3)],
}


def space_of(spec: Spec) -> list[Dimension]:
    """Returns the spec's own space, or else that of its model family."""
    if spec.tune.space:
        return spec.tune.space
    family, optimizer = spec.model.type, spec.train.optimizer.type
    space = _under("model", _UNDER_MODEL.get(family, []))
    if isinstance(spec.model, AutoModel):
        for member in spec.model.budget.members:
            space += _under(f"model.{member}", _UNDER_MEMBER.get(member, []))
    if not spec.model.traits.trains_networks:
        return space
    low, high = _LEARNING_RATES[optimizer]
    if optimizer in ("adam", "adamw"):
        low, high = _ADAM_RATES_OF_FAMILIES.get(family, (low, high))
    return [Dimension(key="train.optimizer.learning_rate", low=low, high=high, log=True), *space]


def _under(section: str, dimensions: list[Dimension]) -> list[Dimension]:
    return [dimension.model_copy(update={"key": f"{section}.{dimension.key}"}) for dimension in dimensions]
