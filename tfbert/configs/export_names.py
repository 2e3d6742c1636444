"""The names in an export. Those of ONNX's tensors are Transformers' and sentence-transformers'."""

from tfbert.configs.model import ModelConfig

MODEL_FILE, EXPORT_FILE = "model.onnx", "export.json"
GRAPH_FILE = "saved_model.pb"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # in the order of `Features`
HIDDEN_STATES, EMBEDDING = "last_hidden_state", "sentence_embedding"
VERSION = 3  # of the export's format


def logits_name(model: ModelConfig, task: str) -> str:
    return f"{task}_logits" if model.heads[1:] else "logits"
