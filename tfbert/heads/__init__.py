"""What is fitted without training the encoder: linear probes, n-grams and calibration."""
