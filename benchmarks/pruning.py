"""What a table of 250,000 words costs in fine-tuning, beside the same layers with 30,000.

    python benchmarks/pruning.py

Each run is a whole command on the bundled sample, in a process of its own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
ENGLISH = "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WHOLE_TABLE = "from tfbert.training import first_weights; first_weights.LEAST_UNUSED = 10**9"
RUNS = {
    "30,000 words": (ENGLISH, "pass"),
    "250,000 words": (MULTILINGUAL, "pass"),
    "250,000 words, all trained": (MULTILINGUAL, WHOLE_TABLE),
}
FLAGS = "--dataset=sample --num_train_steps=16 --eval_steps=0 --head_fit_rows=0 --baselines=false"


def measure(model: str, prelude: str) -> tuple[float, float]:
    """The seconds of the steps, without compiling, and the peak memory in GB."""
    program = f"import tfbert.jobs; {prelude}; from tfbert.cli import main; exit(main())"
    command = [sys.executable, "-c", program, "finetune", "--model", model, *FLAGS.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TF_CPP_MIN_LOG_LEVEL": "3"}
    with TemporaryDirectory() as folder:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The run of {model} failed.")
        [details] = Path(folder).glob("runs/*/details.json")
        return json.loads(details.read_text())["training_seconds"], usage.ru_maxrss / 2**20


if __name__ == "__main__":
    results = {name: measure(*run) for name, run in RUNS.items()}
    peer = next(iter(results.values()))
    for name, (seconds, memory) in results.items():
        print(
            f"{name}: steps {seconds:.0f} s ({seconds / peer[0]:.2f} times), "
            f"memory {memory:.1f} GB ({memory / peer[1]:.2f} times)"
        )
