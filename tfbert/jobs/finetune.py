"""finetune: from a record set and a pretrained BERT to a run folder."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfbert.console import counted, say
from tfbert.errors import TfbertError
from tfbert.files import slug, unused_folder, write_json
from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet, newest_record_set, open_record_set
from tfbert.report.findings import assess
from tfbert.report.page import write_report
from tfbert.report.summary import summary
from tfbert.runs.claim import claim_folder
from tfbert.runs.folder import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    REPORT_FILE,
    Run,
    save_weights,
)
from tfbert.runs.inference import Predictor
from tfbert.runs.start import load_start
from tfbert.scoring.metrics import with_overall
from tfbert.settings import FinetuneSettings
from tfbert.training.devices import choose_devices
from tfbert.training.loop import train
from tfbert.training.plan import Plan, make_plan
from tfbert.training.selection import split_outputs, split_scores
from tfbert.training.setup import make_model


def finetune(settings: FinetuneSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder."""
    records_path = _records_path(settings)
    start = load_start(settings)
    records = open_record_set(records_path, start.bert.vocabulary)
    model, weights = make_model(settings, start, records)
    plan = make_plan(settings, model, records)
    devices = choose_devices(settings.precision)

    name = slug(f"{records.name}-{start.short_name}")
    run = Run(
        folder=Path(settings.output_dir or unused_folder(Path("runs"), name)),
        model=model,
        tasks=records.tasks,
        vocabulary=records.vocabulary,
        layout=records.layout,
        settings=_filled_in(plan, records),
        fingerprints={"records": records.fingerprint, "first_weights": _fingerprint(weights)},
    )
    claim_folder(run, settings.overwrite, inputs=[records_path, Path(start.name)])
    say(f"Training {start.name} on {devices.description}.")
    say(f"{_describe(plan)} Watch with: tensorboard --logdir {run.folder}")

    predictor = Predictor(run, settings.eval_batch_size)
    outcome = train(run, weights, records, plan, devices, predictor)
    kept = outcome.kept
    outputs = {s: split_outputs(predictor, kept.weights, records, s) for s in ("dev", "test")}
    metrics = {s: with_overall(run.tasks, split_scores(records, s, outputs[s])) for s in outputs}
    save_weights(run, kept.weights)

    findings = [assess(task, records, outputs) for task in run.tasks]
    write_report(run, records.description, devices.description, outcome, findings, metrics)
    write_json(run.folder / METRICS_FILE, metrics)
    (run.folder / CHECKPOINT_FILE).unlink()
    say(summary(findings, metrics, kept))
    say(f"Report: {run.folder / REPORT_FILE}")
    return run.folder


def _records_path(settings: FinetuneSettings) -> Path:
    if settings.records is None:
        path = newest_record_set()
        say(f"Using {path}, the newest record set.")
        return path
    if not Path(settings.records).exists():
        raise TfbertError(
            f"{settings.records} does not exist. Check --records, or run make_records."
        )
    return Path(settings.records)


def _describe(plan: Plan) -> str:
    sizes = [f"{size} {task}" for task, size in plan.batch_sizes.items()]
    batch = (" or " if plan.task_chances else " + ").join(sizes)
    return (
        f"{counted(plan.schedule.steps, 'step')} of {batch} examples ({plan.epochs:.3g} epochs), "
        f"at a peak rate of {plan.schedule.peak:g}."
    )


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
