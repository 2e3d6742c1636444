"""The last stage of training: writing the model and its results into the run's folder."""

from dataclasses import replace
from typing import Any

from tfbert.data.seen import save_seen
from tfbert.io.json_and_toml import write_json
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.models.run.files import CHECKPOINT_FILE, METRICS_FILE, SEEN_FILE
from tfbert.models.run.lock import move_to_output_dir
from tfbert.models.run.results import Kept, Results, save_results
from tfbert.models.run.storage import save_model
from tfbert.reports.tensorboard.closing import write_closing_summaries
from tfbert.runtime.errors import redact_urls
from tfbert.settings.base import NO_EFFECT_ON_RESULT
from tfbert.training.evaluation import ScoredModel
from tfbert.training.outcome import Outcome
from tfbert.training.setup import TrainingSetup


def save_trained_run(
    setup: TrainingSetup[Any], run: Run, *, model: Model, outcome: Outcome, scored: ScoredModel
) -> Run:
    """Saves the model with all that its report needs, and returns the run at its final place.

    metrics.json is written last, and only then does the run replace one that it overwrites.
    """
    settings = setup.plan.settings
    records = setup.records
    kept = outcome.kept
    if not outcome.plan.num_train_steps:
        # No step wrote a checkpoint, whose presence shows that the report is still due.
        (run.folder / CHECKPOINT_FILE).touch()

    save_seen(run.folder / SEEN_FILE, records.seen)
    run = save_model(replace(run, settings=outcome.run.settings), model)
    results = Results(
        description=records.description,
        devices=outcome.devices,
        kept=Kept(kept.step, kept.averaged, chosen_on_dev=bool(kept.sort_key)),
        history=outcome.history,
        outputs=scored.tables,
        warnings=records.warnings,
        flags=[redact_urls(flag) for flag in settings.format_given_flags(records.path)],
        summaries=scored.summaries,
    )
    save_results(run, results)
    given_flags = sorted(settings.given().keys() - NO_EFFECT_ON_RESULT)
    write_closing_summaries(
        run,
        kept.step,
        tables=scored.tables,
        metrics=scored.metrics,
        dev_vectors=scored.dev_vectors,
        given_flags=given_flags,
    )
    write_json(run.folder / METRICS_FILE, scored.metrics)
    return move_to_output_dir(run)
