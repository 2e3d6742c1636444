from tfbert.data.records.record_set import RecordSet as RecordSet  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.finding import find_record_set as find_record_set  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.opening import open_record_set as open_record_set  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.manifest import read_stored_vocabulary as stored_vocabulary  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
