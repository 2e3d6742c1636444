"""The commands, each with its settings class, in the order in which `--help` lists them."""

from tfbert.settings.base import Settings
from tfbert.settings.distill import DistillSettings
from tfbert.settings.export import ExportSettings
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.grid import GridSettings
from tfbert.settings.inference import EvaluateSettings, PredictSettings
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.report import ReportSettings
from tfbert.settings.review import ReviewSettings
from tfbert.settings.serve import ServeSettings

# A command's job is the public function of the same name.
SETTINGS_BY_COMMAND: dict[str, type[Settings]] = {
    "make_records": MakeRecordsSettings,
    "finetune": FinetuneSettings,
    "pretrain": PretrainSettings,
    "distill": DistillSettings,
    "review": ReviewSettings,
    "evaluate": EvaluateSettings,
    "predict": PredictSettings,
    "report": ReportSettings,
    "grid": GridSettings,
    "export": ExportSettings,
    "serve": ServeSettings,
}
