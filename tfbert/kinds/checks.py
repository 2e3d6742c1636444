"""Keys of a task that several kinds refuse."""

from collections.abc import Mapping
from typing import Any


def of_one_class(kind: str, keys: Mapping[str, Any]) -> str | None:
    """These keys need one class for each text."""
    if keys.get("class_weights") == "balanced" or keys.get("smart_divergence") == "squared":
        return f"{kind} has no class weights and no squared divergence. Drop that key"
    return None
