import pytest

from tests import toys
from tests.outputs import weights
from tests.training.short_runs import assert_same_weights
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.training.step import TrainStep


@pytest.mark.parametrize("flags", [["--average_weights=false"], ["--layer_decay=0.5"]])
def test_a_pruned_vocabulary_trains_as_the_whole_table_does(trained, monkeypatch, toy_model, flags):
    flags = [*flags, "--num_train_steps=8", "--eval_steps=0", "--weight_decay=5"]
    scores = iter([0.1, 0.9] * 2)  # so a mean is kept, where there is one
    monkeypatch.setattr(
        "tfbert.training.task_evaluator.compute_overall_score", lambda *_: next(scores)
    )
    trained("whole", *flags)
    monkeypatch.setattr("tfbert.models.vocabulary_pruning.MIN_UNUSED_ROWS", 1)
    sizes, real = set(), TrainStep.__call__
    monkeypatch.setattr(
        TrainStep,
        "__call__",
        lambda *a: sizes.add(a[0].trained[WORD_EMBEDDINGS].shape[0]) or real(*a),
    )
    trained("used", *flags)
    assert max(sizes) < len(toys.TOKENS) / 2
    assert_same_weights("used", "whole", 1e-6)
    unused = toys.TOKENS.index("##q")
    before = next(v for k, v in weights(toy_model).items() if "word_embeddings" in k)[unused]
    assert (weights("used")[WORD_EMBEDDINGS][unused] / before).max() < 0.999
