"""What a task's preprocessing takes from the model that its records are made for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfbert.data.tasks.source import TaskSource, add_keys
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.windows import RECORD_WINDOW_FLAGS


@dataclass(frozen=True)
class StartingModel:
    """What the reading of a table needs to know of the model."""

    # Those of the run that the model starts from, and of its teachers.
    earlier_tasks: Sequence[Task] = ()
    # Whether its tokenizer keeps accents. Under `auto` that depends on a sample of the texts.
    keeps_accents: Callable[[Sequence[str]], bool] = lambda texts: False


def tokenizer_keeps_accents(vocabulary: Vocabulary) -> bool:
    """Returns whether two words that differ only in an accent get different tokens."""
    plain, accented = build_tokenizer(vocabulary)(["cafe", "caf\u00e9"]).to_list()
    return plain != accented


def inherit_preprocessing(source: TaskSource, earlier_tasks: Sequence[Task]) -> TaskSource:
    """Gives the task the preprocessing of the earlier run, except where the user has set it.

    The length and the truncation belong to a whole record set, and are inherited with its layout.
    """
    task = source.task
    kind = kind_of(task)
    namesakes = [earlier for earlier in earlier_tasks if earlier.name == task.name]
    candidates = namesakes if namesakes else earlier_tasks
    if kind.has_windows:  # which have no clean-up, as it would move the words of their labels
        keys = [key for key in RECORD_WINDOW_FLAGS if key in kind.reading.keys]
        candidates = [earlier for earlier in candidates if kind_of(earlier) is kind]
    else:
        keys = ["clean"]

    inherited = {}
    for key in keys:
        values = {getattr(earlier, key) for earlier in candidates}
        all_agree = len(values) == 1
        is_default = values == {getattr(Task, key)}
        if all_agree and not is_default and key not in source.keys:
            inherited[key] = values.pop()
    if not inherited:
        return source

    flags = " ".join(f"--{key} {value}" for key, value in inherited.items())
    say(task.about(f"keeping {flags} from the earlier run."))
    return add_keys(source, inherited)
