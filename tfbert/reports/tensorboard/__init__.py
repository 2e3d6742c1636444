"""What TensorBoard shows of a run. None of it is of test, so nothing can be chosen by that."""

from tfbert.reports.tensorboard.closing import write_closing_summaries as write_closing  # noqa: F401  # fmt: skip  # MOVED
from tfbert.reports.tensorboard.curves import History as History  # MOVED
from tfbert.reports.tensorboard.dev_pictures import draw_dev_pictures as pictures  # noqa: F401  # fmt: skip  # MOVED
from tfbert.reports.tensorboard.events import write_trial as write_trial  # MOVED
