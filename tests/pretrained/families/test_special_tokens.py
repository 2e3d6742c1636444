"""Pairs, prefixes and whole-word masks, with tokenizers other than BERT's."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.pretrained.families.models import FOLDER
from tfbert.data.pretraining.masking import Masker
from tfbert.data.records.manifest import Masking
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.runtime.features import build_features, featurize
from tfbert.runtime.layout import Layout
from tfbert.runtime.task_prefix import insert_prefix
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.training.batches.augmentation import drop_tokens, swap_pairs


def vocabulary(name):
    return read_vocabulary(FOLDER / name / "tokenizer.json", None)


@pytest.mark.parametrize("name", ["roberta", "modernbert"])
@given(a=st.integers(1, 12), b=st.integers(0, 12))
def test_a_pair_is_cut_swapped_thinned_and_prefixed_around_its_own_separators(name, a, b):
    own = vocabulary(name)
    layout = Layout(16, "head+tail").for_vocabulary(own)

    def laid_out(first, second, length=16):
        texts = [toys.tokens([first]), toys.tokens([second])]
        return build_features(texts, own, replace(layout, max_seq_length=length))[0]

    first, second = list(range(100, 100 + a)), list(range(200, 200 + b))
    found = laid_out(first, second)
    ids = found.input_ids[0][found.input_mask[0] == 1].tolist()
    first, second = ([n for n in ids if low <= n < low + 100] for low in (100, 200))
    between = [own.sep_id] * (2 if name == "roberta" else 1) * bool(b)
    assert ids == [own.cls_id, *first, *between, *second, own.sep_id]
    assert len(ids) == min(16, a + b + 2 + len(between))
    assert (first[-1], not found.segment_ids.any()) == (99 + a, True)

    expected = laid_out(second, first) if b else found
    np.testing.assert_equal(swap_pairs(found, np.array([True]), layout), expected)
    thinned = drop_tokens(found, np.ones((1, 16), bool))
    assert thinned.input_ids[thinned.input_mask == 1].tolist() == [own.cls_id, *between, own.sep_id]
    shorter = laid_out(first, second, 15)
    assert insert_prefix(found, 7, layout).input_ids[0].tolist() == [
        own.cls_id,
        7,
        *shorter.input_ids[0, 1:],
    ]


@pytest.mark.parametrize("name", ["roberta", "xlm-roberta"])
def test_whole_word_masks_follow_the_tokenizer_s_word_starts(name):
    own, text = vocabulary(name), "jars of teapots, and plainest greatness"
    tokenizer = build_tokenizer(own)
    given = featurize(tokenizer, [[text] * 200], Layout(64, "head").for_vocabulary(own))[0]
    shown, masks = Masker(own, Masking(20, 0.3, True))(given, np.random.default_rng(0))
    words = np.array(
        [text[:end].replace(",", " ,").count(" ") for _, end in tokenizer.offsets([text])[0]]
    )
    is_masked = np.zeros((200, 64), bool)
    np.put_along_axis(is_masked, masks.masked_lm_positions, True, axis=1)
    by_word = [is_masked[:, 1 : len(words) + 1][:, words == n] for n in range(6)]
    assert all(each.any() and (each == each[:, :1]).all() for each in by_word)
    assert (by_word[2][:, 0] != by_word[3][:, 0]).any()  # the comma is a word of its own
    assert 0.7 < (shown.input_ids == own.ids["<mask>"]).sum() / masks.masked_lm_weights.sum() < 0.9
