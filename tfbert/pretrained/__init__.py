"""Pretrained models: reading them from each format, and the names and shapes of their weights.

`formats.find_source` is the way in. It picks the reader of a format: `huggingface`, `checkpoints`,
`tfhub` or `kerashub`. Each converts to the weight names in `names`, and `checks` tests the result.
"""
