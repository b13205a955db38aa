"""Model families. A new one is one module, its spec class, and its entry in `_FAMILIES`."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prefect_tensorflow.models.base import Learner, Problem

_FAMILIES = {
    "linear": "linear:Linear",
    "dnn": "dnn:Dnn",
    "cnn": "cnn:Cnn",
    "word2vec": "word2vec:Word2Vec",
    "seq2seq": "seq2seq:Seq2Seq",
    "ctc": "ctc:Ctc",
    "custom": "custom:UsersModel",
}


def learner_for(problem: "Problem") -> "Learner":
    return pkgutil.resolve_name(f"{__name__}.{_FAMILIES[problem.spec.model.type]}")(problem)
