from tfbert.data.records.manifest import MANIFEST_FILE as MANIFEST_FILE  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.manifest import RECORDS_FOLDER as RECORDS_FOLDER  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.manifest import Manifest as Manifest  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.manifest import Masking as Masking  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.manifest import read_manifest as read_manifest  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.purpose import Purpose as Purpose  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.records.finding import find_records_of_run as records_of_run  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
