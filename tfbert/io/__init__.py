"""Messages, files and URLs."""
