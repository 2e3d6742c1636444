"""The toy models that record.py had Transformers make."""

import json
import shutil
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "transformers_made"
INPUTS = json.loads((FOLDER / "inputs.json").read_text())
MODELS = sorted(path.parent.relative_to(FOLDER).parts for path in FOLDER.glob("*/*/config.json"))
NAMES = sorted({name for name, _ in MODELS})


def copied(name, head=None, folder=None):
    """A whole model in the current folder."""
    head = head or next(own for each, own in MODELS if each == name)
    folder = shutil.copytree(FOLDER / name / head, Path(folder or name))
    for path in (FOLDER / name).glob("*.json"):
        shutil.copy(path, folder)
    return folder


def expected(name):
    return dict(np.load(FOLDER / name / "expected.npz"))
