"""One function for each verb."""

import os

# XLA asks for its scratch memory anew at each step. TensorFlow's default CPU allocator gets that
# from the kernel every time, at a fifth of the step's cost. This one keeps it.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
