"""From a plan to a saved run. `recipe` makes the plan, and `finetuning` has the main path."""
