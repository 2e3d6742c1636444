"""XLM-R (Conneau et al., 2020): RoBERTa, trained on a hundred languages."""

from tfbert.pretrained.families import roberta

TITLE, CLASS, HAS_NSP = "XLM-R", "XLMRoberta", False

read_config, read_weights = roberta.read_config, roberta.read_weights
write_config, write_weights = roberta.write_config, roberta.write_weights
