"""One encoder for each feature type. A new type is one module, its spec class, and its entry here."""

from prefect_tensorflow.features.encoders.base import MakeEncoder
from prefect_tensorflow.features.encoders.category import CategoryEncoder, SetEncoder
from prefect_tensorflow.features.encoders.image import ImageEncoder
from prefect_tensorflow.features.encoders.monotone import number_encoder
from prefect_tensorflow.features.encoders.number import VectorEncoder
from prefect_tensorflow.features.encoders.pretrained import text_encoder
from prefect_tensorflow.features.encoders.text import SequenceEncoder
from prefect_tensorflow.features.encoders.timestamp import TimestampEncoder

ENCODERS: dict[str, MakeEncoder] = {
    "number": number_encoder,
    "category": CategoryEncoder,
    "timestamp": TimestampEncoder,
    "text": text_encoder,
    "set": SetEncoder,
    "vector": VectorEncoder,
    "image": ImageEncoder,
    "sequence": SequenceEncoder,
}
