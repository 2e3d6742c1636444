"""What a job has decided before it trains, and the run that stores those decisions."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from tfbert.data.records.record_set import RecordSet
from tfbert.io.files import slugify
from tfbert.io.output_folder import create_unused_folder
from tfbert.io.provenance import UNKNOWN_PROVENANCE, Provenance, get_tfbert_version
from tfbert.models.model import Model, Pretrained
from tfbert.models.run.description import Conventions, Run, describe_run
from tfbert.models.run.files import RUNS_FOLDER
from tfbert.models.run.lock import list_differences, lock_run
from tfbert.pretrained.weights import fingerprint_weights
from tfbert.runtime.errors import TfbertError, listing, redact_urls
from tfbert.settings.dataset import DATA_FLAGS
from tfbert.training.cluster import Cluster
from tfbert.training.plan import FinetuningPlan, PlanT, PretrainingPlan

if TYPE_CHECKING:
    from tfbert.training.losses import Objective

# The records' manifest has the flags of the data, and the plan has the epochs as a count of steps.
_UNSTORED_FLAGS = frozenset({"overwrite", "output_dir", "num_train_epochs"}).union(DATA_FLAGS)


@dataclass(frozen=True, kw_only=True)
class TrainingSetup(Generic[PlanT]):
    """All that fine-tuning, distillation or pretraining starts from."""

    plan: PlanT
    start: Model  # the model that the user named
    model: Model  # the one to train, with its heads and its first weights
    build_objective: Callable[[], "Objective"]  # not before it is needed, as it loads Keras
    records: RecordSet
    cluster: Cluster
    conventions: Conventions = field(default_factory=Conventions)
    provenance: Provenance = UNKNOWN_PROVENANCE
    # A student's steps read these, with the teachers' labels, in place of the train split.
    transfer_set: RecordSet | None = None
    # What the job adds to run.json, such as the model that `auto` chose.
    extra_settings: Mapping[str, Any] = field(default_factory=dict)
    extra_fingerprints: Mapping[str, str] = field(default_factory=dict)

    @property
    def step_records(self) -> RecordSet:
        """The records whose train split the steps read."""
        return self.records if self.transfer_set is None else self.transfer_set

    def collect_settings(self) -> dict[str, Any]:
        """Returns the settings as they take effect, in the form that run.json stores."""
        settings = self.plan.collect_flags()
        settings["records"] = self.records.path
        settings["max_seq_length"] = self.records.layout.max_seq_length
        settings.update(self.extra_settings)
        return {
            name: redact_urls(str(value)) if isinstance(value, Path | str) else value
            for name, value in settings.items()
            if name not in _UNSTORED_FLAGS
        }


FinetuningSetup = TrainingSetup[FinetuningPlan]
PretrainingSetup = TrainingSetup[PretrainingPlan]


@contextmanager
def open_run(setup: TrainingSetup[Any]) -> Iterator[Run]:
    """Yields the run to train, whose folder is the chief's alone until the block ends."""
    cluster = setup.cluster
    run = _describe_new_run(setup)
    description = describe_run(run)
    differences = list_differences(cluster.broadcast_json(description), description)
    if differences:
        raise TfbertError(
            f"The chief has {listing(differences)}. Give every worker the same command and files."
        )
    if not cluster.is_chief:
        yield run
        return
    inputs = [setup.records.path, Path(setup.start.name)]
    inputs += [Path(teacher) for teacher in run.teachers]
    with lock_run(run, overwrite=setup.plan.settings.overwrite, inputs=inputs) as locked_run:
        yield locked_run


def _describe_new_run(setup: TrainingSetup[Any]) -> Run:
    folder = setup.plan.settings.output_dir
    if not folder and setup.cluster.is_chief:
        folder = create_unused_folder(RUNS_FOLDER, _make_run_name(setup))
    source = setup.start.source
    return Run(
        folder=Path(setup.cluster.broadcast_json(str(folder))),
        model=setup.model.config,
        tasks=setup.model.tasks,
        vocabulary=setup.model.vocabulary,
        layout=setup.model.layout,
        settings=setup.collect_settings(),
        fingerprints={
            "records": setup.records.fingerprint,
            "first_weights": fingerprint_weights(setup.model.weights),
            **setup.extra_fingerprints,
        },
        model_commit=source.commit if isinstance(source, Pretrained) else None,
        conventions=setup.conventions,
        tfbert_version=get_tfbert_version(),
        provenance=setup.provenance,
    )


def _make_run_name(setup: TrainingSetup[Any]) -> str:
    model_path = setup.start.name
    if "://" in model_path:  # a hub's handle ends in its version, which says little
        model_path = re.sub(r"/\d+/?$", "", redact_urls(model_path))
    suffix = "-pretrained" if setup.model.config.mlm else ""
    return slugify(f"{setup.records.name}-{Path(model_path).resolve().name}{suffix}")
