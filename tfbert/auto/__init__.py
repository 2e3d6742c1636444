"""--model auto: choosing the encoder, the length and the training, for a budget of time."""
