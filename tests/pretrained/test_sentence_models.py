"""The steps that sentence-transformers adds to an encoder."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfbert
from tests import toys
from tfbert import TfbertError

TENSORS = toys.huggingface_tensors()


def saved(tensors=TENSORS, **options):
    return toys.save_huggingface(Path("m"), tensors, **options)


def sentence_model(*steps, **pooling):
    folder = saved()
    modules = [
        {"path": f"{n}_{s}", "type": f"sentence_transformers.models.{s}"}
        for n, s in enumerate(steps)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return tfbert.load_run(folder)


def test_a_sentence_model_embeds_by_its_own_steps_unless_a_pooling_is_named():
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    model = sentence_model("Transformer", "Pooling", "Normalize", **modes)
    plain = model.embed(["great tea", "jam"], pooling="cls")
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    assert lengths.min() > 2
    np.testing.assert_allclose(model.embed(["great tea", "jam"]), plain / lengths, atol=1e-6)
    with pytest.raises(TfbertError, match="has a Dense layer and the pooling max, which tfbert"):
        sentence_model("Transformer", "Pooling", "Dense", pooling_mode="max").embed(["jam"])
