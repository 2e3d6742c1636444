"""The flags of the two studies' methods: deeper heads, multitask training, prefixes and SMART."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tfbert.runtime.choices import HeadKind
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import Settings, list_flags
from tfbert.settings.flags import flag


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    """The flags of the methods that the two studies compare. All are off by default."""

    head: HeadKind | None = flag(
        None,
        "The architecture of each task's head. `mlp` has two hidden layers, and `bert` adds a "
        "Transformer layer before those. Default: that of the run that --model names, or else "
        "linear.",
    )
    loss_weighting: Literal["sum", "fixed", "uncertainty"] = flag(
        "fixed",
        "How multitask losses are combined: `sum` adds them, `fixed` applies each task's weight, "
        "and `uncertainty` learns the weights.",
    )
    task_weights: dict[str, float] | None = flag(
        None, "Fixed loss weights, each as TASK=N. Default: the task's, or else 1."
    )
    task_sampling: Literal["all", "size"] = flag(
        "all",
        "With `all`, each step takes a batch from every task. "
        "With `size`, it takes one from a single task, which is sampled by its size.",
    )
    sampling_temperature: float = flag(
        1.0,
        "The temperature T of task sampling: "
        "a task's probability is proportional to its size to the power 1/T.",
        above=0,
    )
    task_prefix: Literal["none", "word", "token"] | None = flag(
        None,
        "Insert a task prefix after [CLS] to name the task: a word of the vocabulary, or a new "
        "token. Default: as in the run that --model names, if it has the same tasks, or else none.",
    )
    smart: Literal["none", "random", "adversarial"] = flag(
        "none",
        "Add SMART regularisation, which penalises changes in the output "
        "when the embeddings are perturbed.",
    )
    smart_weight: float = flag(5.0, "The weight of SMART's term in the loss.", at_least=0)
    smart_noise: float | None = flag(
        None,
        "The standard deviation of SMART's noise. Default: 0.1 for random, 1e-5 for adversarial.",
        above=0,
    )
    smart_step: float = flag(
        1e-3, "The size of SMART's adversarial step, under the max norm.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for task, weight in (self.task_weights or {}).items():
            if not 0 <= weight < math.inf:
                raise TfbertError(f"--task_weights gives {task} {weight}. Use a number from 0 up.")
        self._require("task_weights", needs="loss_weighting", to_be=("fixed",))
        self._require("sampling_temperature", needs="task_sampling", to_be=("size",))
        self._require("smart_weight", needs="smart", to_be=("random", "adversarial"))
        self._require("smart_noise", needs="smart", to_be=("random", "adversarial"))
        self._require("smart_step", needs="smart", to_be=("adversarial",))

    def compute_task_probabilities(self, rows: Mapping[str, int]) -> dict[str, float] | None:
        """Returns the probability that a step samples each task, from the tasks' train rows.

        Returns None if every step takes a batch from every task.
        """
        if self.task_sampling == "all":
            return None
        power = 1 / self.sampling_temperature
        largest = max(rows.values())  # dividing by it keeps a high power from overflowing
        weights = {task: (count / largest) ** power for task, count in rows.items()}
        total = sum(weights.values())
        return {task: weight / total for task, weight in weights.items()}


STUDY_FLAGS = list_flags(StudySettings)
