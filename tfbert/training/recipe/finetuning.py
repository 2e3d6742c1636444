"""The plan of a fine-tuning run: a flag comes first, then a preset, and then the recipe."""

from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.models.load import fetch_sentence_model
from tfbert.models.model import Model
from tfbert.pretrained.hub import UnreachableError
from tfbert.pretrained.names import HEADS_PREFIX, POOLER_SCOPE, get_block_scope
from tfbert.runtime.errors import TfbertError
from tfbert.settings.distill import DistillSettings
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.plan import ALL_WEIGHTS, FinetuningPlan
from tfbert.training.recipe.draft import Draft, Preset
from tfbert.training.recipe.fitted import apply_fitted_recipe
from tfbert.training.studies import choose_study_defaults
from tfbert.training.workload import plan_batching


def plan_finetuning(
    settings: FinetuneSettings, start: Model, records: RecordSet, *presets: Preset
) -> FinetuningPlan:
    """Decides every open setting of a run. The first source that has a value for one decides it."""
    # 1. The flags.
    draft = Draft(FinetuningPlan, settings)

    # 2. The presets, such as the choices of `auto`, in their order.
    for preset in presets:
        draft.set_defaults(**preset)

    # 3. What follows from the other flags, from a lack of labels, and from the starting model.
    draft.set_defaults(recipe=settings.recipe_name)
    draft.set_defaults(**choose_study_defaults(settings, start, records.tasks))
    has_labels = all(records.has_labels(task) for task in records.tasks)
    if not has_labels and not isinstance(settings, DistillSettings):  # a teacher gives labels
        _apply_zero_shot_defaults(draft)
        _check_zero_shot_task(start, records)
    if start.tasks:
        draft.set_defaults(pooling=start.config.pooling, head=start.config.head_kind)
    elif draft.is_open("pooling") and records.has_pooled_task:
        _suggest_pooling(start)

    # 4. The recipe. The length of an epoch depends on whether duplicates count.
    is_fitted = draft.get("recipe") == "fitted"
    draft.set_defaults(skip_copies=is_fitted)
    has_prefixes = draft.get("task_prefix", "none") != "none"  # so each task has its own input
    draft.set_defaults(shares_rows=not has_prefixes)
    batching = plan_batching(
        settings,
        records,
        skip_copies=draft.get("skip_copies"),
        shares_rows=draft.get("shares_rows"),
    )
    if is_fitted:
        apply_fitted_recipe(draft, start, records, batching)
    else:
        _apply_google_recipe(draft, records)

    if draft.get("correct_priors"):
        _check_priors_can_be_corrected(records)
    prefixes = _list_trainable_prefixes(draft.get("frozen_layers"), start.encoder.num_hidden_layers)
    draft.set_defaults(trainable_prefixes=prefixes)
    return draft.finish(start.encoder, records, batching)


def _apply_google_recipe(draft: Draft[FinetuningPlan], records: RecordSet) -> None:
    """Sets the defaults of Google's run_classifier.py and run_squad.py."""
    draft.set_defaults(learning_rate=5e-5, num_train_epochs=3)
    # Google's scripts score only their last weights, and leave the outputs as they are.
    draft.set_defaults(eval_steps=0, calibrate=False, correct_priors=False)
    if any(task.version_2_with_negative for task in records.tasks):
        draft.set_defaults(null_score_diff_threshold=0.0)


def _apply_zero_shot_defaults(draft: Draft[FinetuningPlan]) -> None:
    """Without labels there is nothing to take steps on, so a linear probe is the whole run."""
    required = {"num_train_steps": 0, "ngrams": False, "recipe": "fitted", "head": "linear"}
    draft.set_defaults(**required, pooling="mean")

    conflicts = [name for name, value in required.items() if draft.get(name) != value]
    if draft.get("head_fit_rows") == 0:
        conflicts.append("head_fit_rows")
    if conflicts:
        flag = conflicts[0] if draft.is_open("num_train_epochs") else "num_train_epochs"
        raise TfbertError(f"Without labels, only a linear probe is fitted. Drop --{flag}.")


def _check_zero_shot_task(start: Model, records: RecordSet) -> None:
    is_trained_already = any(task.name == records.tasks[0].name for task in start.tasks)
    if len(records.tasks) > 1 or is_trained_already:
        raise TfbertError(
            "A task without labels must be the run's only task, and --model must not have a task "
            "of the same name."
        )


def _suggest_pooling(start: Model) -> None:
    """Tells the user if a sentence-transformers model was trained for another pooling."""
    try:
        sentence_model = fetch_sentence_model(start)
    except UnreachableError:
        return
    if sentence_model and sentence_model.pooling:
        pooling = sentence_model.pooling
        say(
            f"{start.name} was trained for {pooling} pooling, and should do better with "
            f"--pooling {pooling}. The default is the pooler, which every export can hold."
        )


def _check_priors_can_be_corrected(records: RecordSet) -> None:
    if not any(
        task.kind == "classification" and records.has("dev", task) for task in records.tasks
    ):
        raise TfbertError("--correct_priors needs a task with classes and a dev split. Drop it.")


def _list_trainable_prefixes(frozen_layers: int | None, layers: int) -> tuple[str, ...]:
    if not frozen_layers:
        return ALL_WEIGHTS
    if frozen_layers > layers:
        raise TfbertError(f"--frozen_layers is {frozen_layers}, but the model has {layers}.")
    blocks = [f"{get_block_scope(index)}/" for index in range(frozen_layers, layers)]
    return (HEADS_PREFIX, POOLER_SCOPE, *blocks)
