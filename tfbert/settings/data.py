from tfbert.settings.dataset import DATA_FLAGS as DATA_FLAGS  # noqa: I001  # fmt: skip  # MOVED
from tfbert.settings.dataset import DataSettings as DataSettings  # fmt: skip  # MOVED
from tfbert.settings.dataset import SPLIT_COLUMNS as SPLIT_COLUMNS  # fmt: skip  # MOVED
from tfbert.settings.export import ExportSettings as ExportSettings  # fmt: skip  # MOVED
from tfbert.settings.inference import EvaluateSettings as EvaluateSettings  # fmt: skip  # MOVED
from tfbert.settings.inference import PredictSettings as PredictSettings  # fmt: skip  # MOVED
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH as MAX_SEQ_LENGTH  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.make_records import MakeRecordsSettings  # noqa: F401  # MOVED
from tfbert.settings.make_records import PRETRAINING_ONLY_FLAGS as OF_PRETRAINING  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.report import ReportSettings as ReportSettings  # fmt: skip  # MOVED
from tfbert.settings.review import ReviewSettings as ReviewSettings  # fmt: skip  # MOVED
from tfbert.settings.task_file import TASK_FLAGS as ALSO_FLAGS  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.task_file import FILE_KEYS as FILE_KEYS  # fmt: skip  # MOVED
from tfbert.settings.task_file import MULTITASK_FLAGS as FOR_ALL_TASKS  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.task_file import TASK_KEYS as TASK_KEYS  # fmt: skip  # MOVED
from tfbert.settings.task_file import check_keys as check_keys  # fmt: skip  # MOVED
