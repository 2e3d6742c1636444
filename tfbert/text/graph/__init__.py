"""The clean-up and the tokenizer in TensorFlow ops. Nothing else in `text` imports these."""
