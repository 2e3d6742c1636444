"""Tests that run docs/how-to/spark.md with PySpark and MLflow. They run only when asked.

make spark
"""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def spark_python():
    """The Python of an environment that has tests/spark/requirements.txt."""
    python = os.environ.get("TFBERT_SPARK_PYTHON")
    if not python:
        pytest.skip("needs Java, PySpark and MLflow: run `make spark`")
    return Path(python)
