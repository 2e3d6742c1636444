"""From a user's tables to record sets, and from those to batches of features."""
