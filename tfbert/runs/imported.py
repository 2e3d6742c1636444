"""A hub's fine-tuned model as a run: its head, its label names and its length."""

from pathlib import Path

import numpy as np

from tfbert.configs.model import BertConfig, HeadConfig, ModelConfig
from tfbert.configs.weights import Weights, has_pooler, head_output
from tfbert.kinds import kind_of
from tfbert.kinds.importing import imported_task
from tfbert.pretrained import huggingface
from tfbert.runs.folder import Run
from tfbert.text.features import Layout
from tfbert.text.vocabulary import Vocabulary

MOST_TOKENS = 512  # a longer row costs memory by its square, even for short texts


def imported_run(
    name: str, source: str, config: BertConfig, vocabulary: Vocabulary, found: dict[str, np.ndarray]
) -> tuple[Run, Weights] | None:
    """The run and its head's weights, which it takes out of `found`. None if there is no head."""
    layer = next((n for n in ("qa_outputs", "classifier") if f"{n}/kernel" in found), "")
    kernel, bias = found.get(f"{layer}/kernel"), found.get(f"{layer}/bias")
    if kernel is None or bias is None or kernel.shape != (config.hidden_size, *bias.shape):
        return None
    if not (imported := imported_task(huggingface.load_fields(source), len(bias))):
        return None
    task, order = imported
    kind = kind_of(task)
    head = HeadConfig(task.name, len(order), per_token=bool(kind.windowing))
    model = ModelConfig(config, (head,))
    if model.reads_pooler and not has_pooler(found):
        return None
    values = (found.pop(f"{layer}/{part}")[..., order] for part in ("kernel", "bias"))
    weights = (np.ascontiguousarray(each, np.float32) for each in values)

    # Windows have a usual length. Without them, a text keeps what Transformers keeps of it.
    usual = kind.READING.max_seq_length if task.doc_stride else MOST_TOKENS
    length = min(
        usual, config.max_position_embeddings, huggingface.load_max_length(source) or usual
    )
    layout = Layout(length, "head").of(vocabulary)
    run = Run(Path(name), model, (task,), vocabulary, layout, {}, {}, source=name)
    return run, dict(zip(head_output(task.name), weights, strict=True))
