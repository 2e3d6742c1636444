from tfbert.heads.linear_models import Linear as Linear  # noqa: I001  # fmt: skip  # MOVED
from tfbert.heads.linear_models import fit_softmax as fit_softmax  # fmt: skip  # MOVED
from tfbert.heads.linear_models import build_zero_layer as no_weights  # noqa: F401  # fmt: skip  # MOVED
from tfbert.heads.weighted_sum import fit_weighted_sum as fit_sum  # noqa: F401  # fmt: skip  # MOVED
from tfbert.heads.clustering import fit_k_means as k_means  # noqa: F401  # fmt: skip  # MOVED
