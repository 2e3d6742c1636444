"""Pretrained models: reading them from each format, and the names and shapes of their weights.

`formats.find_source` is the way in. It picks the reader of a format: `huggingface`, `checkpoints`,
`tfhub` or `kerashub`. Each converts to the weight names in `names`, and `checks` tests the result.
"""

from tfbert.pretrained.named_models import MAX_POSITIONS_OF_SIZES as POSITIONS_OF_SIZES  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.named_models import is_size as is_size  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.formats import find_source as find_source  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.language import needs_multilingual as needs_multilingual  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
