"""What a training's summary says of a blend."""

from prefect_tensorflow.registry.card import MemberSummary, TrainingSummary


def test_members_without_weight_are_named_as_left_out():
    weights = {"a/networks": 0.002, "a/linear": 0.0, "a/trees": 0.998, "b/trees": 1.0}
    members = [MemberSummary(name=name, count=5, loss=0.5, weight=weight) for name, weight in weights.items()]
    assert TrainingSummary.model_construct(members=members).blend_in_words == [
        "a: The model is made of networks (weight under 0.01, held-out loss 0.5) and trees (weight 1.00, held-out "
        "loss 0.5), from 5 folds. The blend left out linear (held-out loss 0.5).",
        "b: The model is made of trees (weight 1.00, held-out loss 0.5), from 5 folds.",
    ]
