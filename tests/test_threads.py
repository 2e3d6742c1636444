"""Work in the background must not hang the work beside it."""

from tests import processes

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
print("both ended")
"""


def test_limiting_blas_beside_an_import_does_not_deadlock():
    assert processes.python(LIMITS_BESIDE_IMPORTS) == "both ended\n"
