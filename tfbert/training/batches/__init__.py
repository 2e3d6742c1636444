"""What each step trains on. A batch is a function of the seed and its step."""
