"""From texts to the features that BERT reads."""
