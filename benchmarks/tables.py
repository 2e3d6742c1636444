"""Formats results as Markdown tables."""

import statistics


def format_row(*cells):
    """Returns a line of a table."""
    return f"| {' | '.join(cells)} |"


def format_header(*titles):
    """Returns a blank line and the first two lines of a table."""
    rule = "|---" * len(titles) + "|"
    return f"\n{format_row(*titles)}\n{rule}"


def format_spread(values, digits=0):
    """Returns the median of the rounds' values and, if there are several, their range."""
    median = f"{statistics.median(values):,.{digits}f}"
    if len(values) == 1:
        return median
    return f"{median} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def format_ratio(numerators, denominators):
    """Returns the spread of a ratio that is taken within each round."""
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    return format_spread(ratios, digits=2)
