"""What a task and a model are, as record sets, runs and exports store them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from typing import Any, Literal, Self

from .errors import TfbertError, listing

KindName = Literal["classification", "regression", "multilabel", "tagging", "span"]
Metric = Literal["accuracy", "macro_f1", "pearson", "micro_f1", "entity_f1", "f1", "exact_match"]
Clean = Literal["none", "html"]
Truncation = Literal["head", "tail", "head+tail", "random"]
Pooling = Literal["pooler", "cls", "mean"]
EmbeddingPooling = Literal[Pooling, "none"]
HeadKind = Literal["linear", "mlp", "bert"]
ClassWeights = Literal["none", "balanced"]
Divergence = Literal["kl", "squared"]
Hub = Literal["huggingface", "tfhub", "kerashub"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["none", "int8"]

SPLITS = ("train", "dev", "test")

Texts = Sequence[Sequence[str]]  # a column of texts, or several

# A stored whole number stays one when it is read, because a teacher's digest covers its spelling.
Number = int | float

Activation = Literal["gelu_tanh", "gelu_erf", "relu"]
HIDDEN_HEAD_LAYERS = ("hidden_0", "hidden_1")
AT_PADDING = -1e4  # the logits there, of a head that reads every token

MODEL_FILE, EXPORT_FILE = "model.onnx", "export.json"
GRAPH_FILE = "saved_model.pb"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # in the order of `Features`
HIDDEN_STATES, EMBEDDING = "last_hidden_state", "sentence_embedding"
EXPORT_VERSION = 5  # of the export's format


@dataclass(frozen=True)
class Task:
    """All that a record set or a run must remember about a task."""

    name: str
    text: tuple[str, ...] = ("text",)
    label: str = "label"
    kind: KindName = "classification"
    metric: Metric = "accuracy"
    clean: Clean = "none"
    classes: tuple[str, ...] = ()  # label names in sorted order; a label id is an index here
    symmetric: bool = False
    batch_size: int | None = None
    weight: Number = 1.0
    class_weights: ClassWeights = "none"
    smart_divergence: Divergence = "kl"  # regression always has the squared error
    prefix: str | None = None  # None is the task's name
    # A grid knows its tasks by their repr, which leaves out the rest so that it stays the same.
    # Of several labels a text. Each may have a column, in place of `label`.
    label_columns: tuple[str, ...] = field(default=(), repr=False)
    label_separator: str | None = field(default=None, repr=False)
    # The least probability of each label. With one class a text, each probability's divisor.
    thresholds: tuple[Number, ...] = field(default=(), repr=False)
    # Of texts that are cut into windows. `WindowSettings` explains them.
    doc_stride: int | None = field(default=None, repr=False)
    max_query_length: int | None = field(default=None, repr=False)
    n_best_size: int | None = field(default=None, repr=False)
    max_answer_length: int | None = field(default=None, repr=False)
    version_2_with_negative: bool | None = field(default=None, repr=False)
    null_score_diff_threshold: Number | None = field(default=None, repr=False)

    # Of several columns, that which makes rows copies of each other. None is all of them together.
    main_text: int | None = field(default=None, repr=False)
    # Whether the tokenizer tells accents apart. Texts that differ in one are then no duplicates.
    keeps_accents: bool = field(default=False, repr=False)
    # The splits that are the train table's latest rows. There, a row that repeats a text is scored.
    later_splits: tuple[str, ...] = field(default=(), repr=False)
    # Of a regression: the lowest and the highest train label, which no prediction passes.
    label_range: tuple[Number, ...] = field(default=(), repr=False)

    # A head from the hub, which was not trained by our rules. It is read as Transformers reads it.
    is_imported: bool = field(default=False, repr=False)

    @property
    def title(self) -> str:
        """For a sentence, after "the". Most tasks have the default name, which would read oddly."""
        return "task" if self.name == Task.label else f"task {self.name}"

    def about(self, message: str) -> str:
        """As a sentence, after any name of its own."""
        is_named = self.name != Task.label
        return f"{self.name}: {message}" if is_named else message[0].upper() + message[1:]

    @property
    def takes_either(self) -> bool:
        """Texts or pairs. A hub's classifier does not say which it was trained on."""
        return self.is_imported and self.kind not in ("tagging", "span")

    @property
    def widths(self) -> tuple[int, ...]:
        """The numbers of text columns that it can read."""
        return (1, 2) if self.takes_either else (len(self.text),)

    @property
    def examples(self) -> str:
        """What it reads, for a message."""
        count = len(self.text)
        return {1: "single texts", 2: "pairs of texts"}.get(count, f"rows of {count} texts")

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.label_columns or (self.label,)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        tuples: dict[str, Any] = {k: tuple(v) for k, v in values.items() if isinstance(v, list)}
        return cls(**values | tuples)

    def labelled_by(self, label: str | Sequence[str] | None) -> Self:
        """The task for a table with this label column, or these, if any are given."""
        if not (names := columns(label)):
            return self
        return replace(self, label=", ".join(names), label_columns=names if names[1:] else ())

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.kind, self.classes

    def has_same_answers(self, other: Self) -> bool:
        """Whether a head that was trained for the one can serve the other."""
        return self.identity == other.identity

    def reading(self, text: str | Sequence[str] | None) -> Self:
        """The task for a table whose text columns have other names, if any are given."""
        if text and len(columns(text)) not in self.widths:
            takes = "one text column" + ", or two for pairs" * self.takes_either
            if 1 not in self.widths:
                takes = f"{self.examples}, so give --text a column for each of {listing(self.text)}"
            raise TfbertError(f"The task {self.name} takes {takes}.")
        return replace(self, text=columns(text) or self.text)


def columns(text: str | Sequence[str] | None) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text or ())


def text_columns(count: int) -> tuple[str, ...]:
    """What stored rows and exports call so many columns of texts."""
    return ("text", "text_b", *(f"text_{n}" for n in range(3, count + 1)))[:count]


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
    hidden_dropout_prob: Number = 0.1
    attention_probs_dropout_prob: Number = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02

    family: str = "bert"  # Transformers' `model_type`
    has_biases: bool = True  # in the encoder's dense layers and norms
    pre_norm: bool = False  # norms come before each part of a block, and after the last
    gated: bool = False  # the feed-forward network's activation has a gate
    rotary_theta: Number = 0.0  # of rotary positions; 0 is a learned table instead
    global_every: int = 1  # the blocks between these attend only nearby
    local_reach: int = 0  # tokens to each side
    local_theta: Number = 0.0
    # What follows the pooler's dense layer. Heads that read every token also read a normed one.
    pooler: Literal["tanh", "relu", "normed"] = "tanh"
    pooler_reads: Literal["cls", "mean"] = "cls"

    def google_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in GOOGLE_FIELDS}


GOOGLE_FIELDS = list(takewhile("family".__ne__, (each.name for each in fields(BertConfig))))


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
    per_token: bool = False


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

    def prefix_id(self, task: object) -> int | None:
        return next((head.prefix_id for head in self.heads if head.task == task), None)

    @property
    def added_ids(self) -> list[int]:
        """The tokens that the model reads, beside those of its records."""
        return [head.prefix_id for head in self.heads if head.prefix_id is not None]

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        rest = dict(values)
        encoder = BertConfig(**rest.pop("encoder"))
        return cls(encoder, tuple(HeadConfig(**head) for head in rest.pop("heads")), **rest)


def vectors_name(task: str) -> str:
    return f"{task}/vectors"


def logits_name(model: ModelConfig, task: str) -> str:
    return f"{task}_logits" if model.heads[1:] else "logits"
