"""Times tfbert's steps beside PyTorch's and KerasHub's, in examples per second on the same reviews.

    make benchmark DATA=Reviews.csv

The contenders stay alive and take turns, so that each round sees one state of the machine.
"""

import argparse
import json
import os
import statistics
import sys
from dataclasses import astuple, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from common import TRIALS, add_pytorch_flag, run_program
from tables import format_header, format_ratio, format_row, format_spread
from trials.trial import SHAPES, VOCABULARY_SIZE, Trial
from turns import run_rounds

# By a row's name, which is its work, size and precision.
_STEPS_PER_ROUND = {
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


def choose_programs(flags):
    """Returns the start of each contender's command, by name."""
    programs = {"tfbert": [sys.executable, TRIALS / "with_tfbert.py"]}
    if flags.against:
        programs["Other"] = [sys.executable, flags.against / "benchmarks/trials/with_tfbert.py"]
    elif flags.pytorch:
        programs["PyTorch"] = [flags.pytorch, TRIALS / "with_pytorch.py"]
        programs["KerasHub"] = [sys.executable, TRIALS / "with_kerashub.py"]
    return programs


def run_trial(trial, programs, rounds):
    """Returns the contenders by name. Beside bfloat16, tfbert's own float32 takes its turns too."""
    commands = {name: [*program, *astuple(trial)] for name, program in programs.items()}
    if trial.precision != "float32":
        in_float32 = replace(trial, precision="float32")
        commands["float32"] = [*programs["tfbert"], *astuple(in_float32)]
    return run_rounds(commands, rounds=rounds, examples=trial.examples, log_folder=trial.folder)


def count_needed_gflop(trial):
    """Counts the matrix products that one example needs: no padding, and no unread position."""
    layers, width = SHAPES[trial.size]
    flop_by_task = []
    for arrays in trial.load_arrays().values():
        tokens = arrays["input_mask"].sum(axis=1)
        block_flop = 24 * width**2 + 4 * tokens * width  # for one position
        if trial.work == "mlm":
            positions_read = arrays["masked_lm_weights"].sum(axis=1)
            head_flop = 2 * width * (width + VOCABULARY_SIZE)
        else:
            positions_read = 1
            head_flop = 0
        flop = (layers - 1) * tokens * block_flop + positions_read * (block_flop + head_flop)
        flop_by_task.append(flop.mean())
    # The backward pass costs twice the forward one.
    passes = 1 if trial.work == "predict" else 3
    return statistics.mean(flop_by_task) * passes / 1e9


def format_throughputs(trial, contenders, names, peak_gflops):
    """Returns the trial's row in the table of throughputs. The first of the names is tfbert."""
    ours = contenders["tfbert"].throughputs
    peers = [contenders[name].throughputs for name in names[1:]]
    times_peer = ""
    if peers:
        fastest_peer = [max(in_round) for in_round in zip(*peers, strict=True)]
        times_peer = format_ratio(ours, fastest_peer)
    times_float32 = ""
    if "float32" in contenders:
        times_float32 = format_ratio(ours, contenders["float32"].throughputs)
    share_of_peak = statistics.median(ours) * count_needed_gflop(trial) / peak_gflops
    cells = [format_spread(throughputs) for throughputs in (ours, *peers)]
    return format_row(trial.title, *cells, times_peer, times_float32, f"{share_of_peak:.0%}")


def format_costs(trial, contenders, names):
    """Returns the trial's row in the table of start-up times and memory."""
    cells = []
    for name in names:
        contender = contenders[name]
        seconds = f"{contender.start_up_seconds:.0f} + {contender.compile_seconds:.0f} s"
        cells.append(f"{seconds}, {contender.peak_megabytes:,.0f} MB")
    return format_row(trial.title, *cells)


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="Fine Foods' Reviews.csv")
    peers = parser.add_mutually_exclusive_group()
    add_pytorch_flag(peers)
    peers.add_argument("--against", type=Path, help="another checkout of tfbert, as the only peer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=_STEPS_PER_ROUND, default=_STEPS_PER_ROUND)
    return parser.parse_args()


def main():
    flags = parse_flags()
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # the contenders share any GPU
    # One GPU, as the peers use no more.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    programs = choose_programs(flags)
    names = list(programs)

    with TemporaryDirectory() as scratch:
        trials = []
        for row in flags.only:
            work, size, precision = row.split("-")
            trials.append(Trial(Path(scratch), work, size, precision, _STEPS_PER_ROUND[row]))
        predict_steps = {trial.size: trial.steps for trial in trials if trial.work == "predict"}
        prepare = [sys.executable, TRIALS / "prepare.py"]
        run_program([*prepare, scratch, flags.data, json.dumps(predict_steps)])

        peaks = json.loads(run_program([sys.executable, TRIALS / "peak.py"]))
        described = ", ".join(f"{gflops:,.0f} in {dtype}" for dtype, gflops in peaks.items())
        print(f"Peak GFLOP/s: {described}.")

        ratio_titles = ["Times the faster peer", "Times float32", "Share of peak"]
        print(format_header("Examples/s", *names, *ratio_titles))
        cost_table = [format_header("Start-up + compilation, peak memory", *names)]
        for trial in trials:
            contenders = run_trial(trial, programs, flags.rounds)
            print(format_throughputs(trial, contenders, names, peaks[trial.precision]), flush=True)
            cost_table.append(format_costs(trial, contenders, names))
        print("\n".join(cost_table))


if __name__ == "__main__":
    main()
