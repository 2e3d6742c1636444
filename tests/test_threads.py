"""Work in the background must not hang the work beside it."""

import subprocess
import sys

# As a run's report does: one thread limits BLAS for the baselines, while another imports.
LIMITS_BESIDE_IMPORTS = """
from threading import Event
from threadpoolctl import threadpool_limits
from tfbert.threads import in_background

begun, imported = Event(), Event()

def limit():
    while not imported.is_set():
        with threadpool_limits(1, "blas"):
            begun.set()

limiting = in_background(limit)
begun.wait()
import matplotlib.figure, scipy.sparse
imported.set()
limiting.result()
"""


def test_limiting_blas_beside_an_import_does_not_deadlock():
    ended = subprocess.run([sys.executable, "-c", LIMITS_BESIDE_IMPORTS], timeout=120)
    assert ended.returncode == 0
