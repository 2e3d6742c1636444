"""`finetune --minutes`: chooses the length and the training for a time budget.

With `--model auto`, it chooses the encoder too. `choosing.choose` has the steps in order, and
docs/how-to/auto.md has them in words.
"""
