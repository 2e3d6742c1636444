"""What the server of tests/processes.py imports once, for all the processes that it forks."""

from importlib import import_module

from tfbert.cli.optional_imports import hide_optional_libraries
from tfbert.cli.process import import_job

hide_optional_libraries()
import_job("pretrain")  # as the command imports it, which starts none of TensorFlow's threads
for name in (
    "tfbert.jobs.finetune",
    "tfbert.auto.sharing",
    "tfbert.training.studies.objective",
    "sklearn.linear_model",
    "sklearn.feature_extraction.text",
    "tfbert.reports.run_report",
):
    import_module(name)
