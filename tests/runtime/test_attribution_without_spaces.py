"""Word attribution in scripts that put no spaces between words."""

import numpy as np
import pytest

from tfbert.runtime.attribution import attribute_by_occlusion
from tfbert.runtime.attribution_words import find_word_spans


def explain_by_cue(text, cue):
    """Returns the evidence of a model whose prediction rests on the cue alone."""

    def losses(changed, rows):
        return np.array([float(cue not in each) for each in changed[0]])

    [words] = attribute_by_occlusion(losses, [[text]], width=32)
    return words


@pytest.mark.parametrize(
    ("text", "cue"),
    [
        ("このパンはまずいですね。", "まずい"),
        ("ホテルのサービスがよかった", "サービス"),
        ("ﾎﾃﾙﾉｻｰﾋﾞｽ", "ｻｰﾋﾞｽ"),
        ("这家店的菜很难吃。", "难吃"),
        ("ขนมนี้อร่อยมาก", "อร่อย"),
        ("ອາຫານແຊບຫຼາຍ", "ແຊບ"),
        ("ម្ហូបនេះឆ្ងាញ់ណាស់", "ឆ្ងាញ់"),
        ("ဒီဟင်းကောင်းတယ်", "ကော"),
        ("ཁ་ལག་ཞིམ་པོ་འདུག", "ཞིམ"),
        ("このwifiはおそい", "wifi"),
    ],
)
def test_the_evidence_in_a_script_without_spaces_is_the_part_that_decides(text, cue):
    assert explain_by_cue(text, cue) == [cue]
    start = text.index(cue)
    assert find_word_spans([cue], text) == [(start, start + len(cue))]


def test_the_evidence_is_never_the_whole_of_a_short_text():
    assert explain_by_cue("まずい。", "まずい") == ["ま", "ず", "い"]
