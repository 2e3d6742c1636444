"""What the server of tests/processes.py imports once, for all the processes that it forks."""

from importlib import import_module

from tfbert.cli.process import import_job

import_job("finetune")  # as the command imports it, which starts none of TensorFlow's threads
for name in (
    "sklearn.linear_model",
    "sklearn.feature_extraction.text",
    "tfbert.reports.run_report",
):
    import_module(name)
