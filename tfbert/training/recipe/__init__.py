"""From settings to a plan: every setting that the flags leave open gets its value here, once.

- `finetuning` has the order in which the sources of values are asked, and Google's recipe.
- `fitted` has the default recipe, which goes by the model and the data.
- `pretraining` has the defaults of `pretrain`.
- `draft` collects the values.

docs/recipe.md has the rules in words, and the experiments that settled them.
"""

from tfbert.training.recipe.draft import Preset as Chosen  # noqa: F401, I001  # fmt: skip  # MOVED
from tfbert.training.recipe.draft import count_train_steps as total_steps  # noqa: F401  # fmt: skip  # MOVED
from tfbert.training.recipe.finetuning import plan_finetuning as finetuning_plan  # noqa: F401  # fmt: skip  # MOVED
from tfbert.training.recipe.fitted import has_many_classes as has_many_classes  # fmt: skip  # MOVED
from tfbert.training.recipe.fitted import get_size_defaults as rates_by_size  # noqa: F401  # fmt: skip  # MOVED
from tfbert.training.recipe.pretraining import plan_pretraining as pretraining_plan  # noqa: F401  # fmt: skip  # MOVED
