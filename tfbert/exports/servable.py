"""Gives the server an export of today's format, whatever model it was asked to serve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfbert.exports import onnx
from tfbert.exports.contents import Exported, select_contents
from tfbert.exports.folder import write_export_file
from tfbert.exports.provenance import read_export_provenance
from tfbert.io.json_and_toml import read_json
from tfbert.models.model import Model
from tfbert.models.onnx.model import fits_onnx
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.export_names import EXPORT_FILE
from tfbert.settings.export import ExportSettings


@contextmanager
def open_servable_export(model: Model) -> Iterator[Path]:
    """Yields the model's own folder if that is a current export, and otherwise a temporary one.

    A run is converted in float32, so it predicts what its report scored. An older export keeps its
    weights and its id.
    """
    if isinstance(model.graph, Path):
        yield model.folder
        return
    settings = ExportSettings(run=model.name, format="onnx", encoder_only=not model.tasks)
    contents = select_contents(model, settings)
    provenance = None
    if model.graph is not None:
        graph = model.graph
        contents = replace(contents, quantize=read_json(model.folder / EXPORT_FILE)["quantize"])
        provenance = read_export_provenance(model.folder)
    elif fits_onnx(model.weights):
        graph = onnx.build_graph(contents)
    else:
        raise TfbertError(
            f"{model.display_name} is too large to serve in float32. Export it with "
            "`--format onnx --quantize int8`, and serve that."
        )

    with TemporaryDirectory(prefix="tfbert-serve-") as name:
        folder = Path(name)
        exported = Exported(code="", fields=onnx.write_model_files(folder, contents, graph))
        write_export_file(folder, "onnx", contents, exported, provenance)
        del model, contents, graph  # the server loads its own copy
        yield folder
