"""The values that flags and task files choose among."""

from typing import Literal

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
