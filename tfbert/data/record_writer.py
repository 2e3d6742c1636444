from tfbert.data.records.manifest import is_record_set as is_record_set  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.stored_rows import sample_train_texts as train_samples  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.writer import check_truncation as truncation_warnings  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
