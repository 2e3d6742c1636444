from .activations import softmax  # noqa: F401, I001  # fmt: skip  # MOVED
from .activations import sigmoid  # noqa: F401  # fmt: skip  # MOVED
from .activations import log_softmax  # noqa: F401  # fmt: skip  # MOVED
from .decoder import Columns  # noqa: F401  # fmt: skip  # MOVED
from .decoder import Decoder  # noqa: F401  # fmt: skip  # MOVED
from .decoder import Encoded  # noqa: F401  # fmt: skip  # MOVED
from .decoder import Forward  # noqa: F401  # fmt: skip  # MOVED
from .decoder_registry import DECODERS  # noqa: F401  # fmt: skip  # MOVED
from .window_decoder import WindowDecoder  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import ClassDecoder  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import MultilabelDecoder  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import PROBABILITY_PREFIX as PROBABILITY_OF  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import parse_class_values as class_values  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import get_label_thresholds as label_thresholds  # noqa: F401  # fmt: skip  # MOVED
from .class_decoder import list_labels as listed_labels  # noqa: F401  # fmt: skip  # MOVED
from .tag_decoder import TagDecoder  # noqa: F401  # fmt: skip  # MOVED
from .tag_decoder import locate_words as words_of  # noqa: F401  # fmt: skip  # MOVED
from .tag_decoder import find_first_tokens as first_pieces  # noqa: F401  # fmt: skip  # MOVED
from .tag_decoder import decode_word_tags as decoded_tags  # noqa: F401  # fmt: skip  # MOVED
from .tag_decoder import find_entity_spans as entity_spans  # noqa: F401  # fmt: skip  # MOVED
from .span_decoder import SpanDecoder  # noqa: F401  # fmt: skip  # MOVED
from .span_decoder import compute_null_gap as null_gap  # noqa: F401  # fmt: skip  # MOVED
from .span_decoder import choose_answer as chosen_answer  # noqa: F401  # fmt: skip  # MOVED
from .span_decoder import choose_answer_text as answer_text  # noqa: F401  # fmt: skip  # MOVED
from .span_decoder import list_n_best as n_best  # noqa: F401  # fmt: skip  # MOVED
