from .ngram_model import NGRAMS_FILE  # noqa: F401, I001  # fmt: skip  # MOVED
from .ngram_model import NgramModel as NgramHead  # noqa: F401  # fmt: skip  # MOVED
from .ngram_model import compute_margins as margins  # noqa: F401  # fmt: skip  # MOVED
from .ngram_features import KEY_LIMIT as KEYS  # noqa: F401  # fmt: skip  # MOVED
from .ngram_features import compute_ngram_keys as ngram_keys  # noqa: F401  # fmt: skip  # MOVED
from .ngram_features import count_ngram_features as feature_count  # noqa: F401  # fmt: skip  # MOVED
from .ngram_features import compute_ngram_features as entries  # noqa: F401  # fmt: skip  # MOVED
from .ngram_features import iter_token_batches as batches  # noqa: F401  # fmt: skip  # MOVED
