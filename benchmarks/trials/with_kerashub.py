"""KerasHub under XLA, with batches grouped by length and padded to a multiple of 32."""

import json
import os

# tfbert chooses this allocator for itself, so the peer gets it too.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"

import keras
import keras_hub
import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text
from trial import BATCH, LENGTH, OUTPUTS, Arrays, Trial, run, take_turns

_MULTIPLE = 32
_INPUTS = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}


def backbone(trial: Trial) -> keras.Model:
    if trial.precision == "bfloat16":
        keras.config.set_dtype_policy("mixed_bfloat16")
    config = json.loads((trial.model / "config.json").read_text())
    names = "vocab_size num_hidden_layers num_attention_heads hidden_size intermediate_size"
    return keras_hub.models.BertBackbone(*(config[name] for name in names.split()))


def train(trial: Trial) -> None:
    steps, encoder = trial.batches(_MULTIPLE), backbone(trial)
    models = {
        task: keras_hub.models.BertMaskedLM(encoder)
        if trial.work == "mlm"
        else keras_hub.models.BertTextClassifier(encoder, OUTPUTS[task])
        for task in steps[0]
    }
    weights = list({id(w): w for m in models.values() for w in m.trainable_weights}.values())
    optimizer = keras.optimizers.AdamW(1e-4, global_clipnorm=1.0)
    optimizer.build(weights)

    def loss(task: str, batch: Arrays) -> tf.Tensor:
        inputs = {theirs: batch[ours] for theirs, ours in _INPUTS.items()}
        if trial.work == "mlm":
            logits = models[task](
                inputs | {"mask_positions": batch["masked_lm_positions"]}, training=True
            )
            losses = keras.ops.sparse_categorical_crossentropy(
                batch["masked_lm_ids"], tf.cast(logits, "float32"), True
            )
            return tf.reduce_mean(losses * batch["masked_lm_weights"])
        answers = tf.cast(models[task](inputs, training=True), "float32")
        if OUTPUTS[task] == 1:
            return tf.reduce_mean(tf.square(answers - batch["label_ids"]))
        return tf.reduce_mean(
            keras.ops.sparse_categorical_crossentropy(batch["label_ids"][:, 0], answers, True)
        )

    # A function for each task, or each combination of the tasks' lengths would be compiled.
    @tf.function(jit_compile=True, autograph=False)
    def gradients(task: str, batch: Arrays) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            value = loss(task, batch)
        found = tape.gradient(value, [each.value for each in weights], unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, found))

    @tf.function(jit_compile=True, autograph=False)
    def update(by_task: list[list[tf.Tensor]]) -> None:
        optimizer.apply(list(map(tf.add_n, zip(*by_task, strict=True))))

    def step(batches: dict[str, Arrays]) -> None:
        update([gradients(task, batch) for task, batch in batches.items()])

    take_turns(lambda: list(map(step, steps)))


def predict(trial: Trial) -> None:
    model = keras_hub.models.BertTextClassifier(
        backbone(trial), OUTPUTS["stars"], activation="softmax"
    )
    vocabulary = (trial.model / "vocab.txt").read_text(encoding="utf-8").split("\n")[:-1]
    # KerasHub's own tokenizer is many times slower than this one.
    tokenizer = tf_text.FastBertTokenizer(
        vocabulary, token_out_type=tf.int32, lower_case_nfd_strip_accents=True
    )
    cls, sep = map(vocabulary.index, ("[CLS]", "[SEP]"))
    texts = trial.texts()

    @tf.function(jit_compile=True, autograph=False)
    def forward(ids: tf.Tensor) -> tf.Tensor:
        return model({"token_ids": ids, "padding_mask": tf.sign(ids), "segment_ids": 0 * ids})

    def answer() -> None:
        tokens, ones = tokenizer.tokenize(texts)[:, : LENGTH - 2], np.ones((len(texts), 1), "int32")
        tokens = tf.concat([cls * ones, tokens, sep * ones], axis=1)
        ids, lengths = tokens.to_tensor(shape=[None, LENGTH]).numpy(), tokens.row_lengths().numpy()
        for batch in np.argsort(lengths).reshape(-1, BATCH):
            forward(ids[batch, : -(-lengths[batch].max() // _MULTIPLE) * _MULTIPLE]).numpy()

    take_turns(answer)


if __name__ == "__main__":
    run(train, predict)
