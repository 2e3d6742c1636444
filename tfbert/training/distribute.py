from tfbert.training.cluster import Cluster  # noqa: F401, I001  # MOVED
from tfbert.training.cluster import StopCheck  # noqa: F401  # MOVED
from tfbert.training.cluster import join_cluster as joined_cluster  # noqa: F401  # MOVED
from tfbert.training.devices import Devices  # noqa: F401  # MOVED
from tfbert.training.devices import choose_devices  # noqa: F401  # MOVED
from tfbert.training.precision import estimate_bfloat16_speedup as bfloat16_gain  # noqa: F401  # MOVED
from tfbert.training.signals import hold_signals as held_signals  # noqa: F401  # MOVED
