"""The names of an export's files, and of its graph's inputs and outputs."""

from .model_config import ModelConfig

EXPORT_FILE = "export.json"
EXPORT_VERSION = 6  # of that file's format
ONNX_MODEL_FILE = "model.onnx"
SAVED_MODEL_FILE = "saved_model.pb"

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")  # in the order of `Features`
HIDDEN_STATES_OUTPUT = "last_hidden_state"
EMBEDDING_OUTPUT = "sentence_embedding"


def name_logits_output(model: ModelConfig, task: str) -> str:
    """Returns the name of the output that holds a task's logits."""
    is_multitask = len(model.heads) > 1
    return f"{task}_logits" if is_multitask else "logits"


def name_vectors_output(task: str) -> str:
    """Returns the name of the output that holds a task's vectors, one for each example."""
    return f"{task}/vectors"
