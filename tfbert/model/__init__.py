"""BERT and its heads as Keras layers and models, for any of Keras's back ends."""
