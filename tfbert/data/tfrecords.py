from tfbert.data.records.tfrecords import Masks as Masks  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.tfrecords import Records as Records  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.serialization import serialize as serialize  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
