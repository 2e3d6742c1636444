"""The description of a model's encoder and heads, as runs and exports store it."""

from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

from .choices import Activation, HeadKind, Number, Pooling
from .texts import Texts

HIDDEN_HEAD_LAYERS = ("hidden_0", "hidden_1")  # the layers' names, in a head that is not linear
PADDING_LOGIT = -1e4  # what a head that reads every token gives at the padding


class LayerSize(NamedTuple):
    """The two sizes in which the layers of a pruned encoder differ."""

    heads: int  # of attention
    units: int  # of the feed-forward network


@dataclass(frozen=True)
class BertConfig:
    """An encoder: the fields of Google's bert_config.json, then where other families differ."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2  # under 2, segment ids are not read
    hidden_act: Activation = "gelu_tanh"  # unlike Google's "gelu", it says which form of GELU
    hidden_dropout_prob: Number = 0.1
    attention_probs_dropout_prob: Number = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02

    # From here on, each default is BERT's.
    family: str = "bert"  # Transformers' `model_type`
    has_biases: bool = True  # in the encoder's dense layers and norms
    pre_norm: bool = False  # norms come before each part of a block, and after the last block
    gated: bool = False  # the feed-forward network's activation has a gate
    rotary_theta: Number = 0.0  # the base of rotary positions; 0 means learned position embeddings
    global_every: int = 1  # every nth block has global attention, and the others have local
    local_reach: int = 0  # how many tokens to each side local attention sees
    local_theta: Number = 0.0  # `rotary_theta` for the blocks with local attention
    # What follows the pooler's dense layer. Heads that read every token also read a normed pooler.
    pooler: Literal["tanh", "relu", "normed"] = "tanh"
    pooler_reads: Literal["cls", "mean"] = "cls"
    # What each layer has kept, if the encoder is pruned. `num_attention_heads` and
    # `intermediate_size` are then those of a whole layer, so a head has the size that it had.
    pruned_sizes: tuple[LayerSize, ...] = ()

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Builds the config from its stored fields, where JSON has turned tuples into lists."""
        other_fields = dict(values)
        sizes = tuple(LayerSize(*size) for size in other_fields.pop("pruned_sizes", ()))
        return cls(**other_fields, pruned_sizes=sizes)

    @property
    def head_size(self) -> int:
        """The width of one attention head."""
        return self.hidden_size // self.num_attention_heads

    @property
    def whole_layer_size(self) -> LayerSize:
        """The size of a layer that is not pruned."""
        return LayerSize(heads=self.num_attention_heads, units=self.intermediate_size)

    @property
    def layer_sizes(self) -> tuple[LayerSize, ...]:
        """The size of each layer, from the lowest up."""
        return self.pruned_sizes or (self.whole_layer_size,) * self.num_hidden_layers

    @property
    def mean_layer_weights(self) -> float:
        """How many weights a layer has on average, in attention and in two feed-forward kernels."""
        widths = [4 * size.heads * self.head_size + 2 * size.units for size in self.layer_sizes]
        return self.hidden_size * sum(widths) / self.num_hidden_layers

    def google_fields(self) -> dict[str, Any]:
        """Returns the fields that Google's bert_config.json has."""
        return {name: getattr(self, name) for name in GOOGLE_FIELDS}


_ENCODER_FIELDS = [field.name for field in fields(BertConfig)]
GOOGLE_FIELDS = _ENCODER_FIELDS[: _ENCODER_FIELDS.index("family")]


@dataclass(frozen=True)
class SentenceModel:
    """The steps with which sentence-transformers makes a sentence embedding from an encoder."""

    pooling: Pooling | None
    normalizes: bool = False  # to unit length
    max_seq_length: int | None = None
    lacking: str = ""  # names a step of the model that tfbert does not have
    prompt: str = ""  # stands before every text

    def add_prompt(self, texts: Texts) -> Texts:
        """Puts the prompt before each text of the first column."""
        if not self.prompt:
            return texts
        first_column = [self.prompt + text for text in texts[0]]
        return [first_column, *texts[1:]]


@dataclass(frozen=True)
class HeadConfig:
    """One task's head. It gives a logit for each class, or one number, per example or per token."""

    task: str
    outputs: int
    # An output is `center + scale * x`, so that labels such as prices need no huge weights.
    center: float = 0.0
    scale: float = 1.0
    prefix_id: int | None = None  # of a token that follows [CLS] in this task's examples
    per_token: bool = False


@dataclass(frozen=True)
class ModelConfig:
    """A whole model: an encoder with a head for each task, or with the heads of pretraining."""

    encoder: BertConfig
    heads: tuple[HeadConfig, ...]
    pooling: Pooling = "pooler"
    head_dropout: float = 0.1
    head_kind: HeadKind = "linear"
    # In pretraining, these stand in place of `heads`.
    mlm: Literal["tied", "linear"] | None = None
    nsp: bool = False

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Builds the config from its stored fields."""
        other_fields = dict(values)
        encoder = BertConfig.from_json(other_fields.pop("encoder"))
        heads = tuple(HeadConfig(**head) for head in other_fields.pop("heads"))
        return cls(encoder, heads, **other_fields)

    @property
    def hidden_head_layers(self) -> tuple[str, ...]:
        """The names of the layers that each head has before its output layer."""
        return () if self.head_kind == "linear" else HIDDEN_HEAD_LAYERS

    @property
    def pools(self) -> bool:
        """Whether some head reads one vector for each example."""
        return any(not head.per_token for head in self.heads)

    @property
    def has_token_head(self) -> bool:
        """Whether some head reads every token."""
        return any(head.per_token for head in self.heads)

    @property
    def reads_pooler(self) -> bool:
        """Whether some head needs the pooler's weights."""
        read_for_tokens = self.has_token_head and self.encoder.pooler == "normed"
        read_for_examples = self.pools and self.pooling == "pooler"
        return self.nsp or read_for_tokens or read_for_examples

    @property
    def has_dropout(self) -> bool:
        """Whether the encoder or the heads use dropout in training."""
        rates = (
            self.encoder.hidden_dropout_prob,
            self.encoder.attention_probs_dropout_prob,
            self.head_dropout,
        )
        return any(rates)

    @property
    def added_ids(self) -> list[int]:
        """The ids of the task prefixes, which the model reads although no record holds them."""
        return [head.prefix_id for head in self.heads if head.prefix_id is not None]

    def head(self, task: str) -> HeadConfig:
        """Returns the head of the task with this name."""
        return next(head for head in self.heads if head.task == task)

    def prefix_id(self, task: str) -> int | None:
        """Returns the id of a task's prefix token, or None if it has no prefix or no head."""
        for head in self.heads:
            if head.task == task:
                return head.prefix_id
        return None
