"""The decoder of each task type, for an ONNX export, which has no `kinds` package."""

from .choices import KindName
from .class_decoder import ClassDecoder, MultilabelDecoder
from .decoder import Decoder
from .span_decoder import SpanDecoder
from .tag_decoder import TagDecoder
from .task import Task
from .window_decoder import WindowDecoder

DECODERS: dict[KindName, Decoder] = {
    "classification": ClassDecoder(),
    "regression": Decoder(),
    "multilabel": MultilabelDecoder(),
    "tagging": TagDecoder(),
    "span": SpanDecoder(),
}


def reads_windows(task: Task) -> bool:
    """Returns whether the task cuts a long text into windows, as tagging does."""
    return isinstance(DECODERS[task.kind], WindowDecoder)
