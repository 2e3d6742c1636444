"""The run folder, which stores a trained model, how it was made, and what its report needs."""
