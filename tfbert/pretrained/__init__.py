"""From a model's name or folder to its config, vocabulary and weights."""
