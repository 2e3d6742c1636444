from tfbert.settings.distill import DEFAULT_DISTILL_MINUTES as DISTILL_MINUTES  # noqa: F401, I001  # fmt: skip  # MOVED
from tfbert.settings.distill import DistillSettings as DistillSettings  # fmt: skip  # MOVED
from tfbert.settings.finetune import FinetuneSettings as FinetuneSettings  # fmt: skip  # MOVED
from tfbert.settings.grid import CELL_FIELDS as CELL_FIELDS  # fmt: skip  # MOVED
from tfbert.settings.grid import GridSettings as GridSettings  # fmt: skip  # MOVED
from tfbert.settings.grid import PRETRAINING_STEP_FLAGS as PRETRAINING_NAMES  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.grid import PRETRAINING_RECORD_FLAGS as PRETRAINING_RECORDS  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.pretrain import PretrainSettings as PretrainSettings  # fmt: skip  # MOVED
from tfbert.settings.studies import StudySettings as StudySettings  # fmt: skip  # MOVED
from tfbert.settings.train import TrainingSettings as TrainingSettings  # fmt: skip  # MOVED
