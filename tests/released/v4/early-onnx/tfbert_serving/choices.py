"""The values that flags and stored fields may take. Flags get their choices from these types."""

from typing import Literal

# Tasks
KindName = Literal["classification", "regression", "multilabel", "tagging", "span"]
Metric = Literal["accuracy", "macro_f1", "pearson", "micro_f1", "entity_f1", "f1", "exact_match"]
Clean = Literal["none", "html"]
Truncation = Literal["head", "tail", "head+tail", "random"]
SPLITS = ("train", "dev", "test")

# Models
Hub = Literal["huggingface", "tfhub", "kerashub"]
Activation = Literal["gelu_tanh", "gelu_erf", "relu"]
Pooling = Literal["pooler", "cls", "mean"]
EmbeddingPooling = Literal[Pooling, "none"]
HeadKind = Literal["linear", "mlp", "bert"]
Quantization = Literal["none", "int8"]

# Training
ClassWeights = Literal["none", "balanced"]
Divergence = Literal["kl", "squared"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

# A stored whole number stays one when it is read, because a teacher's digest covers its spelling.
Number = int | float
