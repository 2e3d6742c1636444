"""From texts to predictions, without TensorFlow.

An ONNX export holds a copy of this whole package, under the name `tfbert_serving`. So its modules
import each other by relative names, and no library but NumPy, `tokenizers` and ONNX Runtime. Only
`server` needs more, and pandas and pyarrow are imported only for a caller who brings such a table.
"""

import os

# ONNX Runtime would report to Microsoft, from threads that hang a forked process at its exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
