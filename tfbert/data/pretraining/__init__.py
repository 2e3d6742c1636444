"""Turns text into records for MLM and NSP, by the official recipe. Start at `writer.py`."""

from tfbert.data.pretraining.masking import Masker as Masker  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.pretraining.masking import unmask as unmasked  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
