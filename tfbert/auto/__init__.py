"""`finetune --model auto`: chooses the encoder, the length and the training for a time budget.

`choosing.choose` has the steps in order, and docs/recipe.md has them in words.
"""
