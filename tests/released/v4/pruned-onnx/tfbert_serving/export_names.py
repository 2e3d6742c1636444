"""The names of an export's files, and of its graph's inputs and outputs."""

from .model_config import ModelConfig

EXPORT_FILE = "export.json"
EXPORT_VERSION = 6  # of that file's format
ONNX_MODEL_FILE = "model.onnx"
SAVED_MODEL_FILE = "saved_model.pb"

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")  # in the order of `Features`
HIDDEN_STATES_OUTPUT = "last_hidden_state"
EMBEDDING_OUTPUT = "sentence_embedding"


def name_output(model: ModelConfig, task: str, output: str) -> str:
    """Returns the name of one of a task's outputs, such as its "logits"."""
    is_multitask = len(model.heads) > 1
    return f"{task}_{output}" if is_multitask else output


def name_logits_output(model: ModelConfig, task: str) -> str:
    """Returns the name of the output that holds a task's logits."""
    return name_output(model, task, "logits")


# The names below are of values inside the graph. The file lists none of them, so that it has the
# plain interface that other runtimes expect. `OnnxEngine` makes them inputs and outputs.

# Constants, which an input can replace.
LENGTH_SETTING = "setting/max_seq_length"
WANTED_TASKS_SETTING = "setting/wanted_tasks"  # a mask of the heads; others get no valid outputs
ENCODED_ROWS_SETTING = "setting/encoded_rows"  # a mask of rows to encode even if they exit early


def name_vectors_output(task: str) -> str:
    """Returns the name of the value that holds a task's `HiddenVectors`, side by side."""
    return f"{task}/vectors"


def name_encoder_output(task: str) -> str:
    """Returns the name of the value that holds the logits of a task's head."""
    return f"{task}/encoder_logits"


def name_ngram_output(task: str) -> str:
    """Returns the name of the value that holds the logits of a task's n-gram model."""
    return f"{task}/ngram_logits"


def name_ensemble_output(task: str) -> str:
    """Returns the name of the value that holds a task's logits before any exit or hierarchy."""
    return f"{task}/ensemble_logits"
