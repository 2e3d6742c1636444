"""The decoder of each task type, for an ONNX export, which has no `kinds` package."""

from .choices import KindName
from .class_decoder import ClassDecoder, MultilabelDecoder
from .decoder import Decoder
from .span_decoder import SpanDecoder
from .tag_decoder import TagDecoder

DECODERS: dict[KindName, Decoder] = {
    "classification": ClassDecoder(),
    "regression": Decoder(),
    "multilabel": MultilabelDecoder(),
    "tagging": TagDecoder(),
    "span": SpanDecoder(),
}
