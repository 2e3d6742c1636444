"""What a model is: an encoder's shape, and some heads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from tfbert.settings.choices import HeadKind, Pooling

Activation = Literal["gelu_tanh", "gelu_erf", "relu"]
HIDDEN_HEAD_LAYERS = ("hidden_0", "hidden_1")
AT_PADDING = -1e4  # the logits there, of a head that reads every token


def _since_2(default: Any) -> Any:
    return field(default=default, metadata={"since": 2})


@dataclass(frozen=True)
class BertConfig:
    """The fields of Google's bert_config.json, and then where other families differ from BERT.

    `hidden_act` says which GELU. With a `type_vocab_size` under 2, segment ids are not read.
    """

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

    family: str = _since_2("bert")  # Transformers' `model_type`
    has_biases: bool = _since_2(True)  # in the encoder's dense layers and norms
    pre_norm: bool = _since_2(False)  # norms come before each part of a block, and after the last
    gated: bool = _since_2(False)  # the feed-forward network's activation has a gate
    rotary_theta: float = _since_2(0.0)  # of rotary positions; 0 is a learned table instead
    global_every: int = _since_2(1)  # the blocks between these attend only nearby
    local_reach: int = _since_2(0)  # tokens to each side
    local_theta: float = _since_2(0.0)
    # What follows the pooler's dense layer. Heads that read every token also read a normed one.
    pooler: Literal["tanh", "relu", "normed"] = _since_2("tanh")
    pooler_reads: Literal["cls", "mean"] = _since_2("cls")

    def google_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if not each.metadata}


@dataclass(frozen=True)
class SentenceModel:
    """What sentence-transformers does with an encoder."""

    pooling: Pooling | None
    normalizes: bool = False
    max_seq_length: int | None = None
    lacking: str = ""  # a step of it that tfbert does not have
    prompt: str = ""  # stands before every text

    def prompted(self, texts: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
        return [[self.prompt + text for text in texts[0]], *texts[1:]] if self.prompt else texts


@dataclass(frozen=True)
class HeadConfig:
    """One task's outputs: a logit for each class or one number, for each example or token."""

    task: str
    outputs: int
    # An output is `center + scale * x`, so that labels such as prices need no huge weights.
    center: float = 0.0
    scale: float = 1.0
    prefix_id: int | None = None  # of a token that follows [CLS] in this task's examples
    per_token: bool = _since_2(False)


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
    def reads_pooler(self) -> bool:
        for_tokens = self.encoder.pooler == "normed" and any(h.per_token for h in self.heads)
        return self.nsp or for_tokens or (self.pools and self.pooling == "pooler")

    @property
    def has_dropout(self) -> bool:
        rates = self.encoder.hidden_dropout_prob, self.encoder.attention_probs_dropout_prob
        return any((*rates, self.head_dropout))

    def head(self, task: str) -> HeadConfig:
        return next(head for head in self.heads if head.task == task)

    def prefix_id(self, task: str | None) -> int | None:
        return None if task is None else self.head(task).prefix_id

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        rest = dict(values)
        encoder = BertConfig(**rest.pop("encoder"))
        return cls(encoder, tuple(HeadConfig(**head) for head in rest.pop("heads")), **rest)
