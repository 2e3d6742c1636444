import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from threadpoolctl import threadpool_info, threadpool_limits

from tfbert.heads.blas_threads import one_blas_thread


def count_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_of_two_overlapping_fits_ends():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert count_threads() == {1}
        second.__exit__(None, None, None)
        assert count_threads() == {2}


def test_a_library_that_loads_during_a_fit_gets_its_threads_back():
    program = """
import numpy, threadpoolctl
from tfbert.heads.blas_threads import one_blas_thread
[before] = threadpoolctl.threadpool_info()
with one_blas_thread():
    import scipy.linalg
    with one_blas_thread():
        pass
after = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
assert after == [before["num_threads"]] * 2, after
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


def test_a_block_on_another_thread_sets_the_limit_and_lifts_it():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other_thread:
        with one_blas_thread():
            pass
        alone = one_blas_thread()
        other_thread.submit(alone.__enter__).result()
        assert count_threads() == {1}
        other_thread.submit(alone.__exit__, None, None, None).result()
        assert count_threads() == {2}

        outlasting = one_blas_thread()
        with one_blas_thread():
            other_thread.submit(outlasting.__enter__).result()
        other_thread.submit(outlasting.__exit__, None, None, None).result()
        assert count_threads() == {2}
