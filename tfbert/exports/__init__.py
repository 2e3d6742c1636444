"""A run's model in other tools' formats. Each format's `write` fills a folder."""
