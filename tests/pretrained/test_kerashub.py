import keras_hub
import numpy as np
import pytest

from tests import toys
from tests.toys import loaded
from tfbert import TfbertError
from tfbert.models.packing import pack

FEATURES = toys.random_features([16, 3, 9, 5])
INPUTS = dict(zip(("token_ids", "padding_mask", "segment_ids"), FEATURES, strict=True))
PACKED = pack(*FEATURES)


def randomised(model):
    shapes = {f"{n}/{w.name}": w.shape for n, w in enumerate(model.weights)}
    model.set_weights(list(toys.random_weights(shapes).values()))
    return model


def backbone():
    return keras_hub.models.BertBackbone(len(toys.TOKENS), 2, 4, 16, 24, max_sequence_length=20)


def assert_same_outputs(bert, theirs):
    encoder, expected = toys.encoder(bert.encoder, bert.weights), theirs(INPUTS)
    packed, padded = encoder(PACKED), encoder(FEATURES._asdict())
    for example, real in enumerate(FEATURES.input_mask == 1):
        for ours in (
            packed["sequence_output"][PACKED.example_ids == example],
            padded["sequence_output"][example][real],
        ):
            np.testing.assert_allclose(ours, expected["sequence_output"][example][real], atol=1e-5)
    for ours in (packed, padded):
        np.testing.assert_allclose(ours["pooled_output"], expected["pooled_output"], atol=1e-5)


def test_a_preset_gives_keras_hub_s_outputs_and_its_vocabulary():
    theirs = randomised(backbone())
    theirs.save_to_preset("preset")
    with pytest.raises(TfbertError, match="--vocab_file"):
        loaded("preset")
    keras_hub.models.BertTokenizer(list(toys.TOKENS), lowercase=True).save_to_preset("preset")
    bert = loaded("preset")
    assert_same_outputs(bert, theirs)
    assert bert.vocabulary == toys.VOCABULARY


def test_a_masked_lm_preset_brings_its_head():
    tokenizer = keras_hub.models.BertTokenizer(list(toys.TOKENS))
    preprocessor = keras_hub.models.BertMaskedLMPreprocessor(tokenizer, 16)
    theirs = randomised(keras_hub.models.BertMaskedLM(backbone(), preprocessor))
    theirs.save_to_preset("preset")
    bert, positions = loaded("preset"), np.full((4, 1), 2, np.int32)
    # Unlike its encoder, KerasHub's head has the erf GELU and a larger epsilon.
    np.testing.assert_allclose(
        toys.pretraining_logits(bert, PACKED, positions)["mlm"],
        theirs(INPUTS | {"mask_positions": positions})[:, 0],
        atol=5e-3,
    )
    assert not bert.vocabulary.do_lower_case


def test_a_hugging_face_folder_gives_what_keras_hub_makes_of_it(tmp_path):
    tensors = {
        f"bert.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in toys.huggingface_tensors().items()
    }
    folder = toys.save_huggingface(tmp_path / "m", tensors)
    assert_same_outputs(loaded(folder), keras_hub.models.BertBackbone.from_preset(str(folder)))


def test_a_size_can_come_from_kaggle(tmp_path, monkeypatch):
    theirs = randomised(backbone())
    theirs.save_to_preset("preset")
    keras_hub.models.BertTokenizer(list(toys.TOKENS), lowercase=True).save_to_preset("preset")

    def stand_in(handle, path):
        if "/bert_tiny_en_uncased/" not in handle:
            raise ConnectionError("no route")
        return str(tmp_path / "preset" / path)

    monkeypatch.setattr("kagglehub.model_download", stand_in)
    assert_same_outputs(loaded("tiny", hub="kerashub"), theirs)
    for model, message in (
        ("bert_base_en", "Could not fetch the KerasHub preset bert_base_en"),
        ("mini", "--hub kerashub has no mini"),
        ("gpt2_base_en", "not a BERT"),
    ):
        with pytest.raises(TfbertError, match=message):
            loaded(model, hub="kerashub")
