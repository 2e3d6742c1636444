"""The run folder, and answers from a trained model."""
