"""What a model is: an encoder's shape, and some heads."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from tfbert.settings.choices import HeadKind, Pooling

Activation = Literal["gelu_tanh", "gelu_erf", "relu"]
HIDDEN_HEAD_LAYERS = ("hidden_0", "hidden_1")


@dataclass(frozen=True)
class BertConfig:
    """The fields of Google's bert_config.json, except that `hidden_act` says which GELU."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: Activation = "gelu_tanh"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02


@dataclass(frozen=True)
class HeadConfig:
    """One task's outputs: a logit for each class or one number, for each example or token."""

    task: str
    outputs: int
    # An output is `center + scale * x`, so that labels such as prices need no huge weights.
    center: float = 0.0
    scale: float = 1.0
    prefix_id: int | None = None  # of a token that follows [CLS] in this task's examples
    per_token: bool = field(default=False, metadata={"since": 2})


@dataclass(frozen=True)
class ModelConfig:
    encoder: BertConfig
    heads: tuple[HeadConfig, ...]
    pooling: Pooling = "pooler"
    head_dropout: float = 0.1
    head_kind: HeadKind = "linear"
    # In pretraining, these stand in place of `heads`.
    mlm: Literal["tied", "linear"] | None = None
    nsp: bool = False

    @property
    def hidden_head_layers(self) -> tuple[str, ...]:
        return () if self.head_kind == "linear" else HIDDEN_HEAD_LAYERS

    @property
    def pools(self) -> bool:
        """Whether some head reads one vector for each example."""
        return not all(head.per_token for head in self.heads)

    @property
    def has_dropout(self) -> bool:
        rates = self.encoder.hidden_dropout_prob, self.encoder.attention_probs_dropout_prob
        return any((*rates, self.head_dropout))

    def head(self, task: str) -> HeadConfig:
        return next(head for head in self.heads if head.task == task)

    def prefix_id(self, task: str | None) -> int | None:
        return None if task is None else self.head(task).prefix_id

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        rest = dict(fields)
        encoder = BertConfig(**rest.pop("encoder"))
        return cls(encoder, tuple(HeadConfig(**head) for head in rest.pop("heads")), **rest)
