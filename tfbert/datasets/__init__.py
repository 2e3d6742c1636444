"""Tasks, the tables that hold their examples, and splits."""
