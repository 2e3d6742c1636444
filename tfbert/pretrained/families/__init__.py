"""The families of encoders. Each translates Transformers' config and weights to ours, and back."""

from tfbert.pretrained.families.bert import Family
from tfbert.pretrained.families.distilbert import DistilBert
from tfbert.pretrained.families.modernbert import ModernBert
from tfbert.pretrained.families.roberta import Roberta, XlmRoberta

FAMILIES = {  # by Transformers' `model_type`
    "bert": Family(),
    "distilbert": DistilBert(),
    "roberta": Roberta(),
    "xlm-roberta": XlmRoberta(),
    "modernbert": ModernBert(),
}
