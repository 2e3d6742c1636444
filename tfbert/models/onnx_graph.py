from tfbert.models.onnx.model import estimate_onnx_size as file_size  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.models.onnx.model import fits_onnx as fits_onnx  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
from tfbert.models.onnx.model import build_onnx_bytes as onnx_bytes  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
