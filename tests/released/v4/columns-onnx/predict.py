"""Predicts with an exported model. It needs only what the folder's requirements.txt lists.

    import predict

    model = predict.load(FOLDER)
    model(["My favourite tea."])

For tables, and for Spark or MLflow, `predict.load_columns(FOLDER)` gives a model that pickles.

As a command, it takes texts as arguments, or one on each line of its input, and prints a line of
JSON for each. A row of several columns is a JSON object, or has tabs between its texts.
"""

from pathlib import Path

from tfbert_serving.column_model import ColumnModel, load_columns
from tfbert_serving.command import main
from tfbert_serving.errors import TfbertError
from tfbert_serving.serving import ServedModel as Model

__all__ = ["ColumnModel", "Model", "TfbertError", "load", "load_columns"]


def load(folder: str | Path = Path(__file__).parent, *, threads: int | None = None) -> Model:
    """Loads the model in this folder. It uses all cores, or so many `threads`."""
    return Model(Path(folder), threads)


if __name__ == "__main__":
    main(Path(__file__).parent, __doc__)
