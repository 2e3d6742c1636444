from tfbert.data.pretraining.sentences import with_line_breaks as with_line_breaks  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
