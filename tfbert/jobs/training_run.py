"""What finetune, pretrain and distill share: resuming, the records, and training to a report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfbert.data.records.finding import find_record_set
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say, warn
from tfbert.jobs.records_for_training import NamedRecords, make_records_for_training
from tfbert.jobs.report import PendingReport
from tfbert.models.model import Model
from tfbert.models.run.description import Conventions, Run
from tfbert.models.run.lock import find_unfinished_run
from tfbert.runtime.errors import TfbertError
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import VocabularySettings
from tfbert.settings.table import TABLE_FLAGS
from tfbert.training.cluster import Cluster
from tfbert.training.setup import TrainingSetup, open_run

# Trains in a run, calls its last argument after the first step, and returns the saved run.
Train = Callable[[Any, Run, Callable[[], object]], Run | None]


@dataclass(frozen=True)
class Resumption:
    """What a job takes over from an unfinished run in --output_dir. The default is a new run's."""

    settings: dict[str, Any] | None = None
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def minutes(self) -> float | None:
        """The time budget that the run was planned for, if it had one."""
        return self.settings.get("minutes") if self.settings else None

    @property
    def is_student(self) -> bool:
        """Whether `distill` began the run."""
        return bool(self.settings and self.settings.get("teacher"))


def find_resumption(
    settings: FinetuneSettings, cluster: Cluster, teachers: Sequence[object] = ()
) -> Resumption:
    """Looks for a run to resume. The chief reads its folder, and tells the other workers."""
    stored = None
    if cluster.is_chief:
        inputs = [settings.model, settings.records, *teachers]
        inputs += [getattr(settings, name) for name in TABLE_FLAGS]
        run = find_unfinished_run(settings.output_dir, overwrite=settings.overwrite, inputs=inputs)
        if run:
            stored = asdict(Resumption(run.settings, run.conventions))
    stored = cluster.broadcast_json(stored)
    if stored is None:
        return Resumption()
    return Resumption(stored["settings"], Conventions(**stored["conventions"]))


def make_other_run_error(settings: FinetuneSettings, difference: str) -> TfbertError:
    """Returns the error for an unfinished run that this command cannot resume."""
    return TfbertError(
        f"{settings.output_dir} holds a run {difference}. "
        "Choose another --output_dir, or add --overwrite."
    )


def find_named_records(
    settings: FinetuneSettings, model: str | Path | None = None, teachers: Sequence[Model] = ()
) -> NamedRecords | None:
    """Returns the record set that the flags name, and writes it first if --data is a table.

    A table's records are made for the tokenizer of `model`, or else for that of --model.
    """
    if settings.has_table:
        return make_records_for_training(settings, model, teachers)
    if settings.records is None:
        return None
    return NamedRecords(find_record_set(settings.records, "finetuning"))


def open_records_for_model(
    settings: FinetuneSettings, path: Path, model: Model, model_flags: VocabularySettings
) -> RecordSet:
    """Opens a record set that must suit the model, with the flags applied to its tasks."""
    records = open_record_set(path, model.vocabulary, "finetuning", model_flags.model_flags())
    if not settings.has_table:
        _warn_of_other_clean_up(records, model)
    return records.with_flags(vars(settings))


def _warn_of_other_clean_up(records: RecordSet, model: Model) -> None:
    """Records that were made without the run in --model could not inherit its clean-up."""
    earlier_clean_ups = {task.name: task.clean for task in model.tasks if task.clean != "none"}
    for task in records.tasks:
        clean = earlier_clean_ups.get(task.name, task.clean)
        if clean != task.clean:
            difference = f"{model.display_name} had --clean {clean}, and these records do not."
            warn(task.about(f"the run {difference} Give that flag to make_records to keep it."))


def train_and_report(
    setup: TrainingSetup[Any],
    train: Train,
    *,
    with_report: bool = True,
    before_report: Callable[[Run], None] | None = None,
) -> Path:
    """Locks the run's folder, trains there, writes the report, and returns the folder.

    The chief calls `before_report` with the saved run, even if a resumed run had nothing to train.
    """
    cluster = setup.cluster
    with open_run(setup) as run:
        report = PendingReport(run, setup.records)
        is_saved = cluster.broadcast_json(cluster.is_chief and run.is_saved)
        if is_saved:
            say("Resuming after the last step. The model is saved, and only its report is missing.")
            saved = run if cluster.is_chief else None
        else:
            saved = train(setup, run, report.begin if with_report else _do_nothing)
        if saved is None:  # on a worker that is not the chief
            return run.folder
        if before_report:
            before_report(saved)
        if with_report:
            report.finish(saved)
        return saved.folder


def _do_nothing() -> None:
    pass
