"""From settings to a plan: every setting that the flags leave open gets its value here, once.

- `finetuning` has the order in which the sources of values are asked, and Google's recipe.
- `fitted` has the default recipe, which goes by the model and the data.
- `pretraining` has the defaults of `pretrain`.
- `draft` collects the values.

docs/reference/recipe.md has the rules in words, with their reasons.
"""
