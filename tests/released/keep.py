"""Writes what this release stores and offers, for later releases to be tested against.

    python -m tests.released.keep tests/released/v2

Run it when a format version or the public API grows. Never change or remove an earlier folder.
"""

import contextlib
import inspect
import json
import shutil
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import tfbert
from tests import processes, toys
from tests.toy_runs import AWKWARD, SHORT
from tfbert.cli import main
from tfbert.settings.checks import choices

TEXTS = [*SHORT, *AWKWARD]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))


def public_api():
    """A line for each thing that a program may rely on."""
    lines = set(tfbert.__all__)
    for name in tfbert.__all__:
        if is_dataclass(thing := getattr(tfbert, name)):
            lines |= {f"{name}.{each.name}" for each in fields(thing)}
            lines |= {f"{name}.{f.name}={c}" for f in fields(thing) for c in choices(f.type)}
        elif inspect.isfunction(thing):
            lines |= _parameters(name, thing)
    for name, member in vars(tfbert.TrainedModel).items():
        if not name.startswith("_"):
            lines.add(name := f"TrainedModel.{name}")
            lines |= _parameters(name, member) if callable(member) else set()
    return lines


def _parameters(name, function):
    return {
        f"{name}({each.name}=)" if each.kind is each.KEYWORD_ONLY else f"{name}({n}: {each.name})"
        for n, each in enumerate(inspect.signature(function).parameters.values())
    }


def answers(run):
    model = tfbert.load_run(run)
    given = {task: TEXTS if task == "tea" else PAIRS for task in model.tasks}
    return {
        "embeddings": model.embed(TEXTS).tolist(),
        **{task: model.predict(data, task=task).to_dict("list") for task, data in given.items()},
    }


def _write(tasks):
    def do(command, *more):
        assert main([*command.split(), *more]) == 0

    config = replace(toys.CONFIG, num_hidden_layers=1)
    toys.save_huggingface(Path("model"), toys.huggingface_tensors(config, 0.5), config)
    records = f"make_records --dataset {tasks} --model model --max_seq_length 16"
    do(records, "--output_dir=records")
    do(records, "--pretraining", "--dupe_factor=1", "--output_dir=pretraining-records")
    pretrain = "pretrain --model model --records pretraining-records --num_train_steps 2"
    do(pretrain, "--output_dir=pretraining-run")
    finetune = (
        "finetune --model pretraining-run --records records --num_train_steps 6 --eval_steps 2"
    )
    do(finetune, "--output_dir=run")
    stopped = [*finetune.split(), "--output_dir=unfinished-run"]
    processes.finish(processes.start(*stopped, prelude="signal_at_step('SIGINT', 3)"), 130)
    for kind in ("huggingface", "kerashub"):
        do(f"export --run run --task tea --format {kind} --output_dir {kind}")

    # People read these, and tfbert does not. The events also name the machine.
    for run in ("run", "pretraining-run", "unfinished-run"):
        Path(run, "report.html").unlink(missing_ok=True)
        shutil.rmtree(Path(run, "tensorboard"))
    expected = {run: answers(run) for run in ("run", "pretraining-run")}
    Path("answers.json").write_text(json.dumps(expected) + "\n")
    Path("unfinished-command.txt").write_text(" ".join(stopped) + "\n")
    Path("api.txt").write_text("".join(f"{line}\n" for line in sorted(public_api())))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]), TemporaryDirectory() as scratch:
        _write(toys.write_tasks(Path(scratch)))
