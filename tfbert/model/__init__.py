"""BERT and its heads, as functions of named weights, in keras.ops alone."""
