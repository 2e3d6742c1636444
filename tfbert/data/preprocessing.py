from tfbert.data.tasks.preprocessing import tokenizer_keeps_accents as tokenizer_keeps_accents  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
