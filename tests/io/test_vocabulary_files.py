"""Reading a vocabulary's file."""

import pytest

from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.runtime.vocabulary import Vocabulary


@pytest.mark.parametrize(("word", "do_lower_case"), [("tea", True), ("Tea", False)])
def test_casing_is_inferred_and_announced(tmp_path, capsys, word, do_lower_case):
    (tmp_path / "v.txt").write_bytes(f"[UNK]\r\n[CLS]\r\n[SEP]\r\n{word}\r\n".encode())
    vocabulary = read_vocabulary(tmp_path / "v.txt", None)
    assert vocabulary == Vocabulary(("[UNK]", "[CLS]", "[SEP]", word), do_lower_case)
    assert "casing is not stated" in capsys.readouterr().out
