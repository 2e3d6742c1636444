"""On a GPU, which is a mock here, the batches of pretraining are padded to one shape."""

from pathlib import Path

import numpy as np

import tfbert
from tests import toys
from tfbert.data.records.opening import open_record_set
from tfbert.runtime.model_config import ModelConfig
from tfbert.training.batches import pretraining
from tfbert.training.recipe.pretraining import plan_pretraining


def list_shapes(batches):
    return {(batch.places.shape, batch.targets["mlm"].labels.shape) for batch in batches}


def read_masked_tokens(batch):
    """Returns each target's example, position, token, label and loss weight."""
    places, labels, loss_weights, _ = batch.targets["mlm"]
    is_real = loss_weights > 0
    rows = places[is_real] // batch.places.shape[1]
    columns = batch.places.ravel()[places[is_real]]
    packed = batch.packed
    fields = packed.example_ids, packed.position_ids, packed.input_ids
    return [*(field[rows, columns] for field in fields), labels[is_real], loss_weights[is_real]]


def test_a_gpu_gets_the_same_targets_in_one_shape(command, toy_model, monkeypatch):
    lengths = np.random.default_rng(0).integers(2, 30, size=200)
    documents = [" ".join(np.resize(toys.FILLERS, length)) for length in lengths]
    Path("texts.txt").write_text("\n\n".join(documents))
    flags = "--next_sentence=false", "--dupe_factor=1", "--max_seq_length=32", "--output_dir=r"
    command("make_records", "--pretraining", "--data=texts.txt", "--model", toy_model, *flags)
    records = open_record_set(Path("r"), toys.VOCABULARY, "pretraining")
    settings = tfbert.PretrainSettings(model="toy", train_batch_size=16)
    plan = plan_pretraining(settings, toys.loaded(toy_model), records)
    model = ModelConfig(toys.CONFIG, (), mlm="tied")

    def make_batches():
        steps = pretraining.PretrainingBatches(records, model, plan, shards=2)(range(40))
        return [batch for shards in steps for batch in shards]

    on_cpu = make_batches()
    monkeypatch.setattr(pretraining, "has_gpu", lambda: True)
    on_gpu = make_batches()
    assert len(list_shapes(on_cpu)) > 2
    assert len(list_shapes(on_gpu)) == 1
    for padded, plain in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_equal(read_masked_tokens(padded), read_masked_tokens(plain))
