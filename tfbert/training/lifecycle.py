"""How a run's folder begins and ends, for fine-tuning and pretraining alike."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.files import slug, write_json
from tfbert.model.config import Model
from tfbert.model.weights import Weights
from tfbert.outputs import new_folder
from tfbert.records.record_set import RecordSet
from tfbert.runs.claim import claimed, differences
from tfbert.runs.folder import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    RUNS_FOLDER,
    Run,
    described,
    save_weights,
)
from tfbert.runs.start import Start
from tfbert.training.cluster import Cluster
from tfbert.training.plan import Plan


@contextmanager
def running(
    start: Start, records: RecordSet, model: Model, weights: Weights, plan: Plan, cluster: Cluster
) -> Iterator[Run]:
    """The run, whose folder is the chief's alone until the block ends."""
    name = slug(f"{records.name}-{start.short_name}{'-pretrained' if model.mlm else ''}")
    folder = plan.settings.output_dir or (cluster.is_chief and new_folder(RUNS_FOLDER, name))
    run = Run(
        folder=Path(cluster.told(str(folder))),
        model=model,
        tasks=() if model.mlm else records.tasks,
        vocabulary=records.vocabulary,
        layout=records.layout,
        settings=_filled_in(plan, records),
        fingerprints={"records": records.fingerprint, "first_weights": _fingerprint(weights)},
    )
    own = described(run)
    if found := differences(cluster.told(own), own):
        raise TfbertError(
            f"The chief has {listing(found)}. Give every worker the same command and files."
        )
    inputs = [records.path, Path(start.name)]
    with claimed(run, plan.settings.overwrite, inputs) if cluster.is_chief else nullcontext():
        yield run


def finish_run(run: Run, weights: Weights, metrics: dict[str, Any]) -> None:
    save_weights(run, weights)
    write_json(run.folder / METRICS_FILE, metrics)
    (run.folder / CHECKPOINT_FILE).unlink()


def _filled_in(plan: Plan, records: RecordSet) -> dict[str, Any]:
    """The settings as they took effect, so that they repeat the run even if a default changes."""
    settings = asdict(plan.settings) | {
        "records": records.path,
        "max_seq_length": records.layout.max_seq_length,
        "learning_rate": plan.schedule.peak,
        "num_train_steps": plan.schedule.steps,
        "eval_steps": plan.eval_steps,
    }
    if len(sizes := set(plan.batch_sizes.values())) == 1:
        settings["train_batch_size"] = sizes.pop()
    if plan.objective.smart:
        settings["smart_noise"] = plan.objective.smart.noise
    return {
        name: str(value) if isinstance(value, Path) else value
        for name, value in settings.items()
        if name not in ("overwrite", "output_dir", "num_train_epochs")
    }


def _fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].data)
    return digest.hexdigest()
