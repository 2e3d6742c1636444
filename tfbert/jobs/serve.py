"""serve: a model behind an HTTP server."""

from tfbert.exports.servable import open_servable_export
from tfbert.io.remote import local_copies, localize_model
from tfbert.jobs.api import takes_keywords
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.runtime.server.launch import run_server
from tfbert.settings.serve import ServeSettings


@takes_keywords(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Serves a model over HTTP until SIGTERM or Ctrl-C. It runs on the CPU, with ONNX Runtime.

    With several workers, each is a new process, so a script must call this under
    `if __name__ == "__main__"`.

    Example:
        >>> serve(run="served", port=8000)
    """
    with local_copies(), open_servable_export(_load_model(settings)) as folder:
        run_server(folder, host=settings.host, port=settings.port, workers=settings.workers)


def _load_model(settings: ServeSettings) -> Model:
    run = localize_model(settings.run, may_be_preset=False)
    return open_model(run, is_trained=True).load(embeds=True)
