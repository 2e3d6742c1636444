"""Decides the tasks of a data set: their files, columns and task types."""

from tfbert.data.tasks.source import TaskSource as TaskSource  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.tasks.source import choose_default_length as default_length  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.tasks.dataset import choose_dataset as choose_dataset  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.tasks.train_table import open_train_table as with_train_table  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
