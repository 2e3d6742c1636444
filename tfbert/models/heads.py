from tfbert.models.multitask_model import MultitaskModel as MultitaskModel  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.models.pretraining_model import PretrainingModel as PretrainingModel  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
