from tfbert.pretrained.checkpoints import checkpoint_has_config as checkpoint_has_config  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.checkpoints import open_checkpoint as checkpoint_source  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.checkpoints import find_checkpoint as find_checkpoint  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.pretrained.checkpoints import read_google_config as read_google_config  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
