"""From a plan to a saved run. Fine-tuning, distillation and pretraining all take this one way."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tfbert.data.record_set import RecordSet
from tfbert.data.seen import save_seen
from tfbert.io.console import say
from tfbert.io.files import new_folder, slug, write_json
from tfbert.kinds import kind_of
from tfbert.models.inference import OnnxPredictor, SpreadPredictor, inference_model, is_light
from tfbert.models.load import Model
from tfbert.models.results import Kept, Results, save_results
from tfbert.models.run import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    RUNS_FOLDER,
    SEEN_FILE,
    Conventions,
    Run,
    described,
    differences,
    in_its_place,
    is_saved,
    locked_run,
    save_run,
    save_weights,
)
from tfbert.pretrained.weights import WORDS, Weights, fingerprint
from tfbert.runtime.config import ModelConfig
from tfbert.runtime.errors import TfbertError, listing, redacted
from tfbert.settings import NO_EFFECT_ON_RESULT
from tfbert.settings.data import DATA_FLAGS
from tfbert.training.batches import FinetuningBatches, PretrainingBatches
from tfbert.training.calibration import Closing, begin_fits, calibrated
from tfbert.training.distribute import Cluster, Devices, choose_devices
from tfbert.training.evaluation import PretrainingEvaluator, TaskEvaluator
from tfbert.training.first_weights import finetuning_model, pretraining_model, pruned, unpruned
from tfbert.training.linear_probe import LinearProbe, started_heads
from tfbert.training.loop import Hooks, Outcome, train_loop
from tfbert.training.losses import MultitaskObjective, Objective, PretrainingObjective, TaskLoss
from tfbert.training.plan import FinetuningPlan, Plan, PretrainingPlan, compiles_reading, workload
from tfbert.training.step import Steps
from tfbert.training.studies import with_study_losses
from tfbert.training.tensorboard import write_closing
from tfbert.training.train_rows import checked_rows, unlabelled_token_ids


@dataclass
class Trainer(ABC):
    """A subclass has the model, the objective, the batches and the scoring."""

    plan: Plan
    start: Model
    records: RecordSet
    cluster: Cluster
    conventions: Conventions = field(default_factory=Conventions)
    decided: Mapping[str, Any] = field(default_factory=dict)  # by the job, in place of some flags

    def __post_init__(self) -> None:
        self.model, self.weights = self._model()
        self.objective = self._objective()

    @contextmanager
    def locked(self) -> Iterator[Run]:
        """The run, whose folder is the chief's alone until the block ends."""
        settings, cluster, records = self.plan.settings, self.cluster, self.records
        folder = settings.output_dir or (cluster.is_chief and new_folder(RUNS_FOLDER, self._name()))
        run = Run(
            folder=Path(cluster.broadcast_json(str(folder))),
            model=self.model,
            tasks=records.tasks if self.model.heads else (),
            vocabulary=records.vocabulary,
            layout=records.layout,
            settings=self._stored_settings(),
            fingerprints=self._fingerprints(),
            model_commit=self.start.run.model_commit if self.start.run.source else None,
            conventions=self.conventions,
        )
        if found := differences(cluster.broadcast_json(described(run)), described(run)):
            raise TfbertError(
                f"The chief has {listing(found)}. Give every worker the same command and files."
            )
        inputs = [records.path, *map(Path, [self.start.name, *run.settings.get("teacher", ())])]
        lock = locked_run(run, settings.overwrite, inputs) if cluster.is_chief else nullcontext(run)
        with lock as placed:
            yield placed

    def train(self, run: Run, after_first_step: Callable[[], object]) -> Run | None:
        """Returns the saved run, in its last place. Only the chief has one."""
        plan, cluster = self.plan, self.cluster
        if cluster.broadcast_json(cluster.is_chief and is_saved(run)):
            say("Resuming after the last step. The model is saved, and only its report is missing.")
            return run if cluster.is_chief else None
        devices = choose_devices(plan, cluster)
        weights = self._first_weights(run)
        batches, evaluator = self._batches(devices), self._evaluator(weights, devices)
        evaluate = evaluator.evaluate if self.records.has("dev") else None

        def replanned(plan: Plan) -> None:
            nonlocal run
            self.plan = plan
            save_run(run := replace(run, settings=self._stored_settings()))

        hooks = Hooks(after_first_step, replanned)
        outcome = train_loop(run, weights, plan, devices, self.objective, batches, evaluate, hooks)
        if outcome is None:
            return None
        closing = self._closing(outcome.kept.weights, evaluator)
        run = replace(run, tasks=closing.tasks, encoder_parts=dict(closing.encoder_parts))
        return self._save(run, devices, outcome, closing)

    @abstractmethod
    def _model(self) -> tuple[ModelConfig, Weights]: ...

    @abstractmethod
    def _objective(self) -> Objective: ...

    @abstractmethod
    def _batches(self, devices: Devices) -> Callable[[range], Steps]: ...

    @abstractmethod
    def _evaluator(self, weights: Weights, devices: Devices) -> Any: ...

    @abstractmethod
    def _closing(self, weights: Weights, evaluator: Any) -> Closing: ...

    def _first_weights(self, run: Run) -> Weights:
        return self.weights

    def _name(self) -> str:
        """For a new folder. A handle ends in its version, which says little."""
        name = self.start.name
        path = re.sub(r"/\d+/?$", "", redacted(name)) if "://" in name else name
        suffix = "-pretrained" if self.model.mlm else ""
        return slug(f"{self.records.name}-{Path(path).resolve().name}{suffix}")

    def _fingerprints(self) -> dict[str, str]:
        return {"records": self.records.fingerprint, "first_weights": fingerprint(self.weights)}

    def _stored_settings(self) -> dict[str, Any]:
        length = self.records.layout.max_seq_length
        records = {"records": self.records.path, "max_seq_length": length}
        return {
            name: redacted(str(value)) if isinstance(value, Path | str) else value
            for name, value in (self.plan.flags() | records | dict(self.decided)).items()
            if name not in ("overwrite", "output_dir", "num_train_epochs", *DATA_FLAGS)
        }

    def _save(self, run: Run, devices: Devices, outcome: Outcome, closing: Closing) -> Run:
        """The model, and all that the report needs."""
        records, kept = self.records, outcome.kept
        if not self.plan.num_train_steps:  # which wrote no checkpoint, to show that a report is due
            (run.folder / CHECKPOINT_FILE).touch()
        save_seen(run.folder / SEEN_FILE, records.seen)
        run = save_weights(run, closing.weights, closing.ngrams, closing.familiar)
        results = Results(
            records.description,
            devices.description,
            Kept(kept.step, kept.averaged, bool(kept.sort_key)),
            outcome.history,
            closing.tables,
            records.warnings,
            list(map(redacted, self.plan.settings.as_typed(records.path))),
        )
        save_results(run, results)
        given = sorted(self.plan.settings.given().keys() - NO_EFFECT_ON_RESULT)
        write_closing(run, kept.step, closing.tables, closing.metrics, closing.vectors, given)
        write_json(run.folder / METRICS_FILE, closing.metrics)
        return in_its_place(run)


@dataclass
class Finetuner(Trainer):
    plan: FinetuningPlan
    probe: LinearProbe | None = None  # that has read some rows already

    @property
    def stepped(self) -> RecordSet:
        """The records whose train split the steps read."""
        return self.records

    def _model(self) -> tuple[ModelConfig, Weights]:
        return finetuning_model(self.plan, self.start, self.records)

    def _objective(self) -> Objective:
        loss = TaskLoss({task.name: kind_of(task) for task in self.records.tasks})
        return with_study_losses(MultitaskObjective((loss,)), self.plan, self.records.tasks)

    def _first_weights(self, run: Run) -> Weights:
        weights, probe = self.weights, None if self.model.added_ids else self.probe
        may_prune = self.conventions.prunes_beside_unlabelled or not self.records.unlabelled
        if self.conventions.prunes_vocabulary and may_prune:
            other_ids = unlabelled_token_ids(self.records)
            weights = pruned(weights, self.model, self.records, self.stepped, other_ids=other_ids)
        weights, self._folded, self._overviews = started_heads(
            run, weights, self.start, self.records, self.plan, self.cluster, probe, self.weights
        )
        wanted = self.plan.ngrams and self.cluster.is_chief
        self._ngrams = begin_fits(self.records, self.start, self._folded) if wanted else {}
        return weights

    def _batches(self, devices: Devices) -> FinetuningBatches:
        return FinetuningBatches(self.stepped, self.model, self.plan, devices.shards)

    def _evaluator(self, weights: Weights, devices: Devices) -> TaskEvaluator:
        if is_light(self.model.encoder):
            light = OnnxPredictor(self.model, self.records.layout, self._whole)
            return TaskEvaluator(self.records, light, self.plan.settings)
        plan, work, steps = self.plan, workload(self.records), self.plan.num_train_steps
        scores = (steps / plan.eval_steps if plan.eval_steps else 1) * (1 + plan.average_weights)
        checked = checked_rows(steps * max(plan.pace.batch_sizes.values()))
        tokens = scores * work.tokens("dev") + work.tokens("test") + work.tokens("train", checked)
        devices_of_worker = devices.strategy.extended.worker_devices
        make = partial(inference_model, self.model, self.records.layout, weights)
        xla = compiles_reading(plan.settings, plan.encoder, tokens)
        predict = SpreadPredictor(make, devices_of_worker, plan.settings.eval_batch_size, xla)
        return TaskEvaluator(self.records, predict, plan.settings)

    def _whole(self, weights: Weights) -> Weights:
        return unpruned(weights, self.weights[WORDS].copy())

    def _closing(self, weights: Weights, evaluator: TaskEvaluator) -> Closing:
        fitted = self._folded, self._ngrams
        closing = calibrated(self.model, weights, self.records, evaluator, *fitted, self.plan)
        for task, overview in self._overviews.items():
            closing.tables[task]["train"].attrs["overview"] = overview
        return closing._replace(weights=unpruned(closing.weights, self.weights[WORDS]))


@dataclass
class Pretrainer(Trainer):
    plan: PretrainingPlan

    def _model(self) -> tuple[ModelConfig, Weights]:
        return pretraining_model(self.plan, self.start, self.records)

    def _objective(self) -> Objective:
        return PretrainingObjective()

    def _batches(self, devices: Devices) -> PretrainingBatches:
        return PretrainingBatches(self.records, self.model, self.plan, devices.shards)

    def _evaluator(self, weights: Weights, devices: Devices) -> PretrainingEvaluator:
        return PretrainingEvaluator(self.model, weights, self.records, self.plan)

    def _closing(self, weights: Weights, evaluator: PretrainingEvaluator) -> Closing:
        return Closing(weights, *evaluator.results(self.weights, weights))
