"""Rebuilds rows from token ids, for bare TFRecords, which have no texts beside them."""

import numpy as np
import pandas as pd

from tfbert.data.duplicates import hash_texts
from tfbert.data.records.row_files import key_by_column
from tfbert.data.records.tfrecords import Records
from tfbert.runtime.tokenizer_json import compile_tokenizer
from tfbert.runtime.vocabulary import Vocabulary

_BATCH_SIZE = 4096


def decode_rows(
    records: Records, indices: np.ndarray, vocabulary: Vocabulary, column_count: int
) -> pd.DataFrame:
    """Returns the `row`, the texts and the `group` of these records. A text is a segment."""
    special_ids = [vocabulary.cls_id, vocabulary.sep_id]
    texts: list[list[str]] = [[] for _ in range(column_count)]
    for start in range(0, len(indices), _BATCH_SIZE):
        ids, mask, segment_ids = records.read(indices[start : start + _BATCH_SIZE])
        is_text = (mask == 1) & ~np.isin(ids, special_ids)
        for segment, column in enumerate(texts):
            for record_ids, in_segment in zip(ids, is_text & (segment_ids == segment), strict=True):
                column.append(_detokenize(vocabulary, record_ids[in_segment].tolist()))
    columns = {"row": indices + 1, **key_by_column(texts), "group": hash_texts(texts)}
    return pd.DataFrame(columns)


def _detokenize(vocabulary: Vocabulary, ids: list[int]) -> str:
    """Returns a text that has about these tokens."""
    if vocabulary.rules:
        return " ".join(vocabulary.tokens[index] for index in ids).replace(" ##", "")
    return compile_tokenizer(vocabulary.spec or "").decode(ids)
