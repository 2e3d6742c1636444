"""Tables for the tests of an export's model of columns, and what `predict` makes of them."""

import pyarrow as pa
import pytest
from pyarrow import parquet

import tfbert
from tests.exports.onnx_helpers import TEXTS


def make_rows():
    """Returns a table with the text columns of every toy task, and some missing texts."""
    texts = [None, *TEXTS]
    others = texts[::-1]
    columns = {"text": texts, "a": texts, "b": others, "question": others, "context": texts}
    return pa.table({"id": range(len(texts)), **columns})


def predict_table(export, table, **flags):
    parquet.write_table(table, "given.parquet")
    tfbert.predict(
        run=export, data="given.parquet", output_file="written.parquet", overwrite=True, **flags
    )
    return parquet.read_table("written.parquet")


def assert_same_table(found, expected):
    assert found.schema.names == expected.schema.names
    assert found.schema.types == expected.schema.types
    assert found.to_pydict() == _allow_rounding(expected.to_pydict())


def _allow_rounding(value):
    if isinstance(value, dict):
        return {key: _allow_rounding(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_allow_rounding, value))
    return pytest.approx(value, rel=2e-5, abs=2e-5) if isinstance(value, float) else value
