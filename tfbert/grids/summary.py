"""A grid's comparison in plain words, for the terminal and for the page."""

from tfbert.grids.comparison import Effect, GridComparison
from tfbert.io.console import format_table, wrap_paragraph
from tfbert.runtime.errors import listing

_MAX_CELLS_LISTED = 6


def list_conclusions(comparison: GridComparison) -> list[str]:
    """Returns sentences that name the best cell, and say how far its lead can be trusted."""
    best = comparison.cells[0].name
    gaps = comparison.gaps
    close_cells = [name for name, gap in gaps.items() if not gap.is_clear]

    lines = [f"The best cell on dev is {best}, with an overall score of {comparison.means[best]}."]
    if not all(mean.covers_seeds for mean in comparison.means.values()):
        lines.append(
            "A cell with one run cannot show how much seeds differ. Its intervals cover the dev "
            "set alone, and no difference from it counts as clear. Raise --seeds."
        )
    elif close_cells:
        rivals = listing(close_cells, _MAX_CELLS_LISTED)
        if len(gaps) > 1 and len(close_cells) == len(gaps):
            rivals = "any other cell"
        lines.append(f"It cannot be told apart from {rivals}: the gap is within noise.")
    elif gaps:
        lines.append("It is clearly better than every other cell.")

    dev_fingerprints = {cell.runs[0].dev_fingerprint for cell in comparison.cells}
    if len(dev_fingerprints) > 1:
        lines.append("The cells have different dev rows, so a gap may come from the rows alone.")
    if gaps:
        lines.append("Having been chosen on dev, the best cell's dev score runs a little high.")
    return lines


def judge_effect(effect: Effect) -> str:
    """Returns a verdict of a few words on an effect's change in the overall dev score."""
    change = effect.changes["overall"]
    if change.is_clear:
        return "clearly better" if change.value > 0 else "clearly worse"
    return "within noise" if change.covers_seeds else "needs more seeds"


def format_summary(comparison: GridComparison) -> str:
    """Returns a table of the cells, a table of any effects, and the conclusions."""
    cell_rows = [["", "runs", "dev overall, with its 95% confidence interval", "training"]]
    for cell in comparison.cells:
        mean = str(comparison.means[cell.name])
        cell_rows.append([cell.name, str(len(cell.runs)), mean, f"{cell.training_seconds:,.0f} s"])
    effect_rows = [
        [str(effect), format(effect.changes["overall"], "+"), judge_effect(effect)]
        for effect in comparison.effects
    ]

    parts = [format_table(cell_rows)]
    if effect_rows:
        parts.append(format_table(effect_rows))
    parts.append(wrap_paragraph(" ".join(list_conclusions(comparison))))
    return "\n" + "\n\n".join(parts)
