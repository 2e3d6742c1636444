from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES as MOST_ANNOTATED_CLASSES  # noqa: F401  # fmt: skip  # MOVED
from tfbert.reports.drawing import count_confusions as confusion_counts  # noqa: F401  # fmt: skip  # MOVED
from tfbert.reports.marked_text import MarkedText as Marked  # noqa: F401  # fmt: skip  # MOVED
from tfbert.reports.marked_text import mark_spans as marked_text  # noqa: F401  # fmt: skip  # MOVED
