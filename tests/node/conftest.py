"""Tests that run ONNX exports from Node.js, on real rows. They run only when asked.

make node DATA_FOLDER=FOLDER
"""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def data_folder():
    folder = os.environ.get("TFBERT_NODE_DATA")
    if not folder:
        pytest.skip("needs Node.js, its packages and the suite: run `make node`")
    return Path(folder)
