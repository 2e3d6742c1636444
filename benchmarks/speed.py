"""tfbert beside PyTorch and KerasHub, in examples a second on the same reviews.

    make benchmark DATA=Reviews.csv

The contenders stay alive and take turns, so that each round sees one state of the machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import astuple, replace
from operator import truediv
from pathlib import Path

from common import spread
from trials.trial import SHAPES, VOCABULARY, Trial
from turns import Contender, header, row, start

_TRIALS = Path(__file__).with_name("trials")
_ROWS = {  # the steps in a round, by work, size and precision
    "finetune-tiny-float32": 25,
    "finetune-mini-float32": 8,
    "finetune-small-float32": 4,
    "multitask-tiny-float32": 12,
    "mlm-tiny-float32": 12,
    "predict-tiny-float32": 160,
    "predict-mini-float32": 32,
    "finetune-tiny-bfloat16": 25,
    "finetune-mini-bfloat16": 8,
    "finetune-small-bfloat16": 4,
}


def needed_gflop(trial: Trial) -> float:
    """The matrix products that one example needs: no padding, and no unread position."""
    (layers, width), by_task = SHAPES[trial.size], []
    for arrays in trial.arrays().values():
        tokens, read, head = arrays["input_mask"].sum(axis=1), 1, 0
        if trial.work == "mlm":
            read, head = arrays["masked_lm_weights"].sum(axis=1), 2 * width * (width + VOCABULARY)
        each = 24 * width**2 + 4 * tokens * width
        by_task.append(((layers - 1) * tokens * each + read * (each + head)).mean())
    return statistics.mean(by_task) * (1 if trial.work == "predict" else 3) / 1e9


def compare(
    trial: Trial, programs: dict[str, list[str]], rounds: int, peak: float
) -> tuple[str, str]:
    """The trial's row in the table of speeds, and in that of costs."""
    contenders: dict[str, Contender] = {}
    trials = dict.fromkeys(programs, trial)
    if trial.precision != "float32":  # our own float32 takes its turns too
        programs = programs | {"float32": programs["tfbert"]}
        trials["float32"] = replace(trial, precision="float32")
    for _ in range(rounds):
        for name, program in programs.items():
            if name not in contenders:
                contenders[name] = start(
                    [*program, *map(str, astuple(trials[name]))], trial.folder / name
                )
            contenders[name].take_turn(trial.examples)
    gain = ""
    if plain := contenders.pop("float32", None):
        gain = spread(list(map(truediv, contenders["tfbert"].speeds, plain.speeds)), 2)
        plain.finish()
    own, *peers = (each.speeds for each in contenders.values())
    ratios = [speed / max(others) for speed, *others in zip(own, *peers, strict=True)]
    share = statistics.median(own) * needed_gflop(trial) / peak
    speeds = [*map(spread, (own, *peers)), spread(ratios, 2), gain, f"{share:.0%}"]
    costs = [
        f"{c.start_up:.0f} + {c.compiling:.0f} s, {c.finish():,.0f} MB" for c in contenders.values()
    ]
    name = f"{trial.work}, {trial.size}" + (", bfloat16" if trial.precision == "bfloat16" else "")
    return row(name, *speeds), row(name, *costs)


def _output(script: str, *arguments: object) -> str:
    done = subprocess.run(
        [sys.executable, _TRIALS / script, *arguments], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="Fine Foods' Reviews.csv")
    peers = parser.add_mutually_exclusive_group(required=True)
    peers.add_argument("--pytorch", help="the python of PyTorch's environment")
    peers.add_argument("--against", type=Path, help="another checkout of tfbert, as the only peer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=_ROWS, default=list(_ROWS))
    flags = parser.parse_args()
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # the contenders share any GPU
    # One GPU, as the peers use no more.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    programs = {"tfbert": [sys.executable, str(_TRIALS / "with_tfbert.py")]}
    if flags.against:
        programs["Other"] = [
            sys.executable,
            str(flags.against / "benchmarks/trials/with_tfbert.py"),
        ]
    else:
        programs["PyTorch"] = [flags.pytorch, str(_TRIALS / "with_pytorch.py")]
        programs["KerasHub"] = [sys.executable, str(_TRIALS / "with_kerashub.py")]

    with tempfile.TemporaryDirectory() as scratch:
        trials = [Trial(Path(scratch), *name.split("-"), _ROWS[name]) for name in flags.only]
        predictions = {each.size: each.steps for each in trials if each.work == "predict"}
        _output("prepare.py", scratch, flags.data, json.dumps(predictions))
        peaks = json.loads(_output("peak.py"))
        print(f"Peak GFLOP/s: {', '.join(f'{v:,.0f} in {k}' for k, v in peaks.items())}.")
        print(
            header(
                "Examples/s", *programs, "Times the faster peer", "Times float32", "Share of peak"
            )
        )
        costs = [header("Start-up + compilation, peak memory", *programs)]
        for trial in trials:
            speeds, cost = compare(trial, programs, flags.rounds, peaks[trial.precision])
            print(speeds, flush=True)
            costs.append(cost)
        print(*costs, sep="\n")


if __name__ == "__main__":
    main()
