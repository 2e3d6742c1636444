"""Each job's settings: a frozen dataclass whose fields are its command's flags and its keywords.

`flags.py` says how a flag is declared and checked, and `commands.py` lists each command's class.
Nothing here loads TensorFlow, so --help and mistakes in flags need not wait for it.
"""

from tfbert.settings.base import NO_EFFECT_ON_RESULT as NO_EFFECT_ON_RESULT  # fmt: skip  # MOVED
from tfbert.settings.base import Settings as Settings  # fmt: skip  # MOVED
from tfbert.settings.flags import DataFrame as DataFrame  # fmt: skip  # MOVED
from tfbert.settings.flags import format_flags as as_flags  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.flags import get_choices as choices  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.model import AUTO as AUTO  # fmt: skip  # MOVED
from tfbert.settings.model import ModelSettings as ModelSettings  # fmt: skip  # MOVED
from tfbert.settings.model import VocabularySettings as VocabularySettings  # fmt: skip  # MOVED
from tfbert.settings.table import SEPARATOR_WORDS as SEPARATOR_WORDS  # fmt: skip  # MOVED
from tfbert.settings.table import TABLE_FLAGS as TABLE_FLAGS  # fmt: skip  # MOVED
from tfbert.settings.table import TABLE_OPTIONS as TABLE_OPTIONS  # fmt: skip  # MOVED
from tfbert.settings.table import TableOptions as TableOptions  # fmt: skip  # MOVED
from tfbert.settings.table import build_table_options as table_options  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.task_file import KIND_KEYS as KIND_KEYS  # fmt: skip  # MOVED
from tfbert.settings.windows import RECORD_WINDOW_FLAGS as OF_RECORDS  # noqa: F401  # fmt: skip  # MOVED
from tfbert.settings.windows import WINDOW_FLAGS as WINDOW_FLAGS  # fmt: skip  # MOVED
