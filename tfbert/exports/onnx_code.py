"""The code in an ONNX export: the runtime, its two scripts, their requirements and a Dockerfile."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tfbert.exports.predict_script import PREDICT_SCRIPT, SERVING_PACKAGE
from tfbert.runtime.export_names import EXPORT_FILE

_RUNTIME_FOLDER = Path(__file__).parents[1] / "runtime"

# Before 1.20, ONNX Runtime's CumSum is so slow that it doubles the time for a long text.
_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.20\ntokenizers>=0.22,<1\n"
_SERVER_REQUIREMENTS = """\
-r requirements.txt
httptools>=0.6.4
orjson>=3.10
prometheus_client>=0.21
starlette>=0.47
uvicorn>=0.35
uvloop>=0.21; sys_platform != "win32"
"""

_SERVE_SCRIPT = f'''\
"""Serves the model in this folder over HTTP. It needs what requirements-server.txt lists.

    curl localhost:8000/predict -d '["My favourite tea."]'

If TFBERT_API_KEY is set, a request needs the header `Authorization: Bearer KEY`.
"""

from pathlib import Path

from {SERVING_PACKAGE}.server.launch import main

if __name__ == "__main__":
    main(Path(__file__).parent, __doc__)
'''

_DOCKERFILE = """\
# docker build -t model . && docker run -p 127.0.0.1:8000:8000 -e TFBERT_API_KEY model
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /model
COPY requirements.txt requirements-server.txt ./
RUN pip install --no-cache-dir -r requirements-server.txt
COPY --chown=10001:10001 {package} {package}
COPY --chown=10001:10001 serve.py {files} ./
USER 10001:10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "{health_check}"]
ENTRYPOINT ["python", "serve.py", "--host", "0.0.0.0"]
"""
_HEALTH_CHECK = "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"


def write_code(folder: Path, model_files: Sequence[str]) -> None:
    """Writes all code. The image takes only `model_files`, and nothing that a user puts there."""
    shutil.copytree(
        _RUNTIME_FOLDER,
        folder / SERVING_PACKAGE,
        ignore=shutil.ignore_patterns("__pycache__", ".*"),
        copy_function=shutil.copyfile,
    )
    # `copytree` copies a folder's mode, and an installed package may be read-only.
    for package in folder.glob(f"{SERVING_PACKAGE}/**/"):
        shutil.copymode(folder, package)

    dockerfile = _DOCKERFILE.format(
        package=SERVING_PACKAGE,
        files=" ".join([EXPORT_FILE, *model_files]),
        health_check=_HEALTH_CHECK,
    )
    texts_by_name = {
        "predict.py": PREDICT_SCRIPT,
        "serve.py": _SERVE_SCRIPT,
        "requirements.txt": _REQUIREMENTS,
        "requirements-server.txt": _SERVER_REQUIREMENTS,
        "Dockerfile": dockerfile,
    }
    for name, text in texts_by_name.items():
        (folder / name).write_text(text, encoding="utf-8")
