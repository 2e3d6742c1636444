from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tfbert.distillation.augmentation import augment_texts
from tfbert.runtime.task import Task
from tfbert.runtime.words import join_words

TASK = Task("t")


def augmented(task, real, count, seed, keeps_long):
    return augment_texts(task, real, count=count, seed=seed, keeps_long_texts=keeps_long)


def test_new_texts_are_splices_and_crops_with_some_words_dropped():
    real = [[" ".join(f"{letter}{n:02}" for n in range(20)) for letter in "abcdefgh"]]
    [texts] = augmented(TASK, real, 2000, "seed", keeps_long=False)
    assert (
        [texts]
        == augmented(TASK, real, 2000, "seed", False)
        != augmented(TASK, real, 2000, "2", False)
    )
    words = [text.split() for text in texts]
    sources = [len({word[0] for word in each}) for each in words]
    assert set(sources) == {1, 2}
    assert 0.4 < sources.count(2) / len(texts) < 0.6
    steps = [int(b[1:]) - int(a[1:]) for each in words for a, b in pairwise(each) if a[0] == b[0]]
    assert 0.08 < 1 - steps.count(1) / len(steps) < 0.13
    assert any(each[0][1:] > "05" and each[-1][1:] < "15" for each in words)


def test_a_long_text_gives_a_few_of_its_sentences_from_anywhere():
    real = [[" ".join(f"Sentence s{n} has five words." for n in range(100))]]
    [texts], [long] = (augmented(TASK, real, 500, "", keeps) for keeps in (False, True))
    assert max(len(text.split()) for text in texts) <= 20 < max(len(t.split()) for t in long) / 20
    assert len({word for text in texts for word in text.split() if word[1].isdigit()}) > 90


def test_given_words_stay_words_and_chinese_is_divided_by_character():
    [texts] = augmented(TASK, [[join_words(["New York", "e.g.", "a"])]], 50, "", True)
    assert {text[a:b] for text in texts for a, b in text.offsets} == {"New York", "e.g.", "a"}
    [texts] = augmented(TASK, [["我喜欢喝绿茶"]], 50, "", False)
    assert len(set(texts)) > 20


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=5), st.booleans())
def test_any_pairs_give_as_many_as_are_asked_for(pairs, symmetric):
    real = list(zip(*pairs, strict=True))
    found = augmented(Task("t", symmetric=symmetric), real, 20, "", False)
    assert list(map(len, found)) == [20, 20]
    assert set("".join(found[0] + found[1])) <= {" ", *"".join(real[0] + real[1])}
