"""Sets a benchmark's process up, and measures other processes.

Importing this module puts the checkout on the path, so that tfbert need not be installed.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRIALS = ROOT / "benchmarks/trials"
# Without these, glibc hands PyTorch's buffers back to the kernel at every step.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_RELEASE_3_COMMIT = "767ecc8"
_TINY = "google/bert_uncased_L-2_H-128_A-2"

sys.path.insert(0, str(ROOT))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["KERAS_BACKEND"] = "tensorflow"
# An installed package has its bytecode, so a timed command must not compile its source each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def call_in_new_process(function, *arguments):
    """Calls the function in a process of its own, hides what it prints, and returns its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_quietly, function, *arguments).result()


def _call_quietly(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return function(*arguments)


def run_program(command, **options):
    """Runs a command, and returns what it printed. If it fails, the benchmark ends."""
    words = [str(word) for word in command]
    completed = subprocess.run(words, capture_output=True, text=True, **options)
    if completed.returncode:
        sys.exit(f"{completed.stderr}\n{' '.join(words)} failed, as shown above.")
    return completed.stdout


def time_program(command, **options):
    """Runs a command, and returns the seconds that it took."""
    began = time.perf_counter()
    run_program(command, **options)
    return time.perf_counter() - began


def wait_for_peak_megabytes(process, log=None):
    """Waits for a process, and returns its peak memory. If it fails, the benchmark ends."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        errors = log.read_text() if log else ""
        sys.exit(f"{errors}\n{process.args} failed, as shown above.")
    return _to_megabytes(usage.ru_maxrss)


def get_peak_megabytes():
    """Returns the peak memory of this process so far."""
    return _to_megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _to_megabytes(max_rss):
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return max_rss * bytes_per_unit / 1e6


def download_tiny():
    """Returns the folder of BERT-tiny's files, for a peer."""
    from huggingface_hub import hf_hub_download

    names = ("config.json", "vocab.txt", "model.safetensors")
    files = [Path(hf_hub_download(_TINY, name)) for name in names]
    return files[0].parent


def check_out_release_3(folder):
    """Writes the code of release 3 from git's history into a new folder, and returns the folder."""
    archive = subprocess.check_output(["git", "archive", _RELEASE_3_COMMIT], cwd=ROOT)
    folder.mkdir()
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder


def add_pytorch_flag(parser):
    """Adds --pytorch, as an absolute path. Its link is not followed, which would leave the venv."""
    parser.add_argument(
        "--pytorch",
        type=lambda path: Path(path).absolute(),
        help="the python of the peers' environment. Without it, tfbert is measured alone",
    )
