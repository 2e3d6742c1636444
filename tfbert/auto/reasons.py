"""What a run with a time budget tells the user about its decisions."""

from tfbert.io.console import say, warn


class Reasons:
    """Prints each reason as it is given, and keeps it for the report."""

    def __init__(self) -> None:
        self.sentences: list[str] = []

    def say(self, reason: str) -> None:
        """Prints a reason, and keeps it. One that was given before is not repeated."""
        if reason in self.sentences:
            return
        say(reason)
        self.sentences.append(reason)

    def warn(self, reason: str, error: Exception | None = None) -> None:
        """Prints a reason as a warning with any error behind it, and keeps only the reason."""
        warn(f"{reason} {error}" if error else reason)
        self.sentences.append(reason)
