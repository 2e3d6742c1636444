"""The few stored settings of a run that later commands read, as named values."""

from dataclasses import dataclass

from tfbert.models.run.description import Run


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """Some flags that a run stores. One that its command or its release lacked counts as unset."""

    records: str
    model: str | None
    init_checkpoint: str | None
    num_train_steps: int
    minutes: float | None  # the time budget
    auto_reasons: tuple[str, ...]  # for what `finetune` chose under that budget
    frozen_layers: int
    class_weights: str | None
    ngrams: bool
    teacher_layers: int | None
    task_adaptation: bool
    task_prefix: str | None


def get_run_settings(run: Run) -> RunSettings:
    """Returns the stored settings that reports, exports and later runs depend on."""
    stored = run.settings
    return RunSettings(
        records=stored["records"],
        model=stored.get("model"),
        init_checkpoint=stored.get("init_checkpoint"),
        num_train_steps=stored.get("num_train_steps") or 0,
        minutes=stored.get("minutes"),
        auto_reasons=tuple(stored.get("reasons") or ()),
        frozen_layers=stored.get("frozen_layers") or 0,
        class_weights=stored.get("class_weights"),
        ngrams=bool(stored.get("ngrams")),
        teacher_layers=stored.get("teacher_layers"),
        task_adaptation=bool(stored.get("task_adaptation")),
        task_prefix=stored.get("task_prefix"),
    )
