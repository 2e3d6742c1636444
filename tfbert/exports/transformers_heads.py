"""What each task type is in Transformers: its model class, its config, and example code."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfbert.runtime.decisions import get_label_thresholds
from tfbert.runtime.task import Task
from tfbert.settings.windows import WINDOW_FLAGS

_SEQUENCE_CODE = """\
from transformers import pipeline
classify = pipeline("text-classification", folder, truncation=True, top_k=None)
classify([{example}])"""

_TAGGING_CODE = """\
from transformers import pipeline
tag = pipeline("token-classification", folder, aggregation_strategy="first")
tag("A text.")"""

_SPAN_CODE = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(folder)
features = tokenizer("A question?", "A passage.", truncation="only_second", return_tensors="pt")
AutoModelForQuestionAnswering.from_pretrained(folder)(**features)  # start_logits, end_logits"""


class TransformersHead(NamedTuple):
    """A task's head, as Transformers knows it."""

    architecture: str  # what follows "BertFor" in the name of the class
    head: str  # the name of the last layer
    pipeline_tag: str
    config: Mapping[str, Any]  # entries for config.json
    code: str  # an example that loads the model from `folder`, and predicts
    notes: Sequence[str] = ()  # on where its predictions differ from the run's


def describe_transformers_head(task: Task) -> TransformersHead:
    """Returns how the task's head is exported. A task type without an equivalent is regression."""
    if task.kind == "classification":
        return _describe_classifier(task)
    if task.kind == "multilabel":
        return _describe_multilabel_classifier(task)
    if task.kind == "tagging":
        return _describe_tagger()
    if task.kind == "span":
        return _describe_question_answerer(task)
    return _describe_regressor(task)


def _describe_classifier(task: Task) -> TransformersHead:
    config: dict[str, Any] = {"problem_type": "single_label_classification"}
    notes = []
    if task.thresholds:
        config["thresholds"] = dict(zip(task.classes, task.thresholds, strict=True))
        notes.append(
            "For its macro-F1, the run predicts the class whose score, divided by its entry "
            "under `thresholds` in config.json, is the highest."
        )
    return _describe_sequence_head(task, config, notes)


def _describe_multilabel_classifier(task: Task) -> TransformersHead:
    config = {
        "problem_type": "multi_label_classification",
        "thresholds": dict(zip(task.classes, get_label_thresholds(task).tolist(), strict=True)),
    }
    note = "A text has each label whose score reaches its `thresholds` entry in config.json."
    return _describe_sequence_head(task, config, [note])


def _describe_regressor(task: Task) -> TransformersHead:
    notes = []
    if task.label_range:
        lowest, highest = task.label_range
        notes.append(
            f"The run keeps its predictions between {lowest:g} and {highest:g}. Clip these too."
        )
    return _describe_sequence_head(task, {"problem_type": "regression"}, notes)


def _describe_sequence_head(
    task: Task, config: Mapping[str, Any], notes: Sequence[str]
) -> TransformersHead:
    reads_pairs = len(task.text) > 1
    example = '{"text": "A text.", "text_pair": "Another."}' if reads_pairs else '"A text."'
    return TransformersHead(
        architecture="SequenceClassification",
        head="classifier",
        pipeline_tag="text-classification",
        config=config,
        code=_SEQUENCE_CODE.format(example=example),
        notes=notes,
    )


def _describe_tagger() -> TransformersHead:
    note = (
        "Its pipeline takes each word's likeliest tag, where the run takes the likeliest valid "
        "sequence, and it cuts a long text short unless it is given a `stride`."
    )
    return TransformersHead(
        architecture="TokenClassification",
        head="classifier",
        pipeline_tag="token-classification",
        config={},
        code=_TAGGING_CODE,
        notes=[note],
    )


def _describe_question_answerer(task: Task) -> TransformersHead:
    options = {name: getattr(task, name) for name in WINDOW_FLAGS}
    note = (
        "It gives the logits of one window. The run's settings for cutting a long passage and "
        "for choosing the answer are under `task_specific_params` in config.json."
    )
    return TransformersHead(
        architecture="QuestionAnswering",
        head="qa_outputs",
        pipeline_tag="question-answering",
        config={"task_specific_params": {"question-answering": options}},
        code=_SPAN_CODE,
        notes=[note],
    )
