import pytest

from tfbert.pretrained.formats import find_source
from tfbert.pretrained.language import needs_multilingual

ENGLISH = [
    "my card still hasn't arrived",
    "@bob_99 loved the Zzyzx Qwik-Mart!! http://t.co/xyzq #tbt 😀",
    "Crème brûlée was the best thing that we had",
    "12345",
]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], False),
        (["Meine neue Karte ist immer noch nicht angekommen"], True),
        (["kartu saya belum sampai juga"], True),
        (["我的卡还没有寄到"], True),
        (["Где моя карта"], True),
        (["Где моя карта", *ENGLISH * 3], False),
    ],
)
def test_texts_need_a_multilingual_encoder_once_a_fifth_are_not_english(others, expected):
    english = find_source("tiny", "huggingface").vocabulary(None)
    assert needs_multilingual([ENGLISH, ENGLISH + others], english) == expected
