"""The n-gram model (NBSVM), which forms an ensemble with the encoder."""
