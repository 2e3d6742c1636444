from tfbert.data.splitting.gather import gather_rows as gather_rows  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.splitting.few_shot import is_few_shot as has_few_rows  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.data.splitting.stratified import assign_splits as assign_splits  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
