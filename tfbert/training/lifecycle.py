"""How a run's folder begins and ends, for fine-tuning and pretraining alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import Weights, fingerprint
from tfbert.errors import TfbertError, listing, redacted
from tfbert.files import slug, write_json
from tfbert.outputs import new_folder
from tfbert.records.record_set import RecordSet
from tfbert.runs.claim import claimed, differences, in_its_place
from tfbert.runs.folder import (
    METRICS_FILE,
    RUNS_FOLDER,
    Run,
    described,
    save_weights,
)
from tfbert.runs.results import Kept, Outputs, Results, save_results
from tfbert.runs.seen import save_seen
from tfbert.runs.start import Start
from tfbert.settings.records import DATA_FLAGS
from tfbert.settings.training import FinetuneSettings
from tfbert.training.distribution.cluster import Cluster
from tfbert.training.distribution.devices import Devices
from tfbert.training.loop import Outcome
from tfbert.training.plan import TrainingPlan, smart_noise


@contextmanager
def running(
    start: Start,
    records: RecordSet,
    model: ModelConfig,
    weights: Weights,
    plan: TrainingPlan,
    cluster: Cluster,
    minutes: float | None = None,
    teachers: str | None = None,
) -> Iterator[Run]:
    """The run, whose folder is the chief's alone until the block ends.

    `minutes` is the budget for which its model was chosen, if it was. `teachers` stands for a
    student's teachers and texts.
    """
    name = slug(f"{records.name}-{start.short_name}{'-pretrained' if model.mlm else ''}")
    folder = plan.settings.output_dir or (cluster.is_chief and new_folder(RUNS_FOLDER, name))
    run = Run(
        folder=Path(cluster.broadcast_json(str(folder))),
        model=model,
        tasks=() if model.mlm else records.tasks,
        vocabulary=records.vocabulary,
        layout=records.layout,
        settings=_filled_in(plan, records) | ({"minutes": minutes} if minutes else {}),
        fingerprints={"records": records.fingerprint, "first_weights": fingerprint(weights)}
        | ({"teachers_or_texts": teachers} if teachers else {}),
        model_commit=start.commit,
    )
    own = described(run)
    if found := differences(cluster.broadcast_json(own), own):
        raise TfbertError(
            f"The chief has {listing(found)}. Give every worker the same command and files."
        )
    inputs = [records.path, *map(Path, [start.name, *run.settings.get("teacher", ())])]
    claim = claimed(run, plan.settings.overwrite, inputs) if cluster.is_chief else nullcontext(run)
    with claim as placed:
        yield placed


def save_outcome(
    run: Run,
    records: RecordSet,
    devices: Devices,
    outcome: Outcome,
    weights: Weights,
    outputs: Outputs,
    metrics: dict[str, Any],
    flags: Sequence[str] = (),
) -> Run:
    """Saves the model and all that the report needs, and returns the run in its last place."""
    save_seen(run, records.seen)
    save_weights(run, weights)
    kept = Kept(outcome.kept.step, outcome.kept.averaged, bool(outcome.kept.sort_key))
    results = Results(
        records.description,
        devices.description,
        kept,
        outcome.history,
        outputs,
        records.warnings,
        list(map(redacted, flags)),
    )
    save_results(run, results)
    write_json(run.folder / METRICS_FILE, metrics)
    return in_its_place(run)


def _filled_in(plan: TrainingPlan, records: RecordSet) -> dict[str, Any]:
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
    if isinstance(plan.settings, FinetuneSettings) and plan.settings.smart != "none":
        settings["smart_noise"] = smart_noise(plan.settings)
    return {
        name: redacted(str(value)) if isinstance(value, Path | str) else value
        for name, value in settings.items()
        if name not in ("overwrite", "output_dir", "num_train_epochs", *DATA_FLAGS)
    }
