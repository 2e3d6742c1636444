from .attribution import attribute_by_occlusion as evidence  # noqa: F401, I001  # fmt: skip  # MOVED
from .attribution_words import list_distinct_words as words_in  # noqa: F401  # fmt: skip  # MOVED
from .attribution_words import find_word_spans as places_of  # noqa: F401  # fmt: skip  # MOVED
from .attribution_words import delete_word_groups as without_words  # noqa: F401  # fmt: skip  # MOVED
