"""KerasHub's contender in ../speed.py: XLA, with batches grouped by length."""

import json
import os

# tfbert chooses this allocator for itself, so the peer gets it too.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"

import keras
import keras_hub
import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text
from padding import round_up
from trial import BATCH_SIZE, LENGTH, OUTPUTS_BY_TASK, run_contender, take_turns

_LENGTH_MULTIPLE = 32


def build_backbone(trial):
    """Returns an encoder of the trial's size and precision, with random weights."""
    if trial.precision == "bfloat16":
        keras.config.set_dtype_policy("mixed_bfloat16")
    config = json.loads((trial.model / "config.json").read_text())
    return keras_hub.models.BertBackbone(
        vocabulary_size=config["vocab_size"],
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        hidden_dim=config["hidden_size"],
        intermediate_dim=config["intermediate_size"],
    )


def compute_loss(model, task, batch):
    """Returns the mean loss of a batch, for MLM or for the task's head."""
    inputs = {
        "token_ids": batch["input_ids"],
        "padding_mask": batch["input_mask"],
        "segment_ids": batch["segment_ids"],
    }
    is_mlm = "masked_lm_positions" in batch
    if is_mlm:
        inputs["mask_positions"] = batch["masked_lm_positions"]
    outputs = tf.cast(model(inputs, training=True), "float32")

    cross_entropy = keras.ops.sparse_categorical_crossentropy
    if is_mlm:
        losses = cross_entropy(batch["masked_lm_ids"], outputs, from_logits=True)
        return tf.reduce_mean(losses * batch["masked_lm_weights"])
    if OUTPUTS_BY_TASK[task] == 1:
        return tf.reduce_mean(tf.square(outputs - batch["label_ids"]))
    return tf.reduce_mean(cross_entropy(batch["label_ids"][:, 0], outputs, from_logits=True))


def time_training(trial):
    """Takes the same steps in each round, from arrays in memory."""
    steps = trial.make_steps(_LENGTH_MULTIPLE)
    backbone = build_backbone(trial)
    models = {}
    weights_by_id = {}  # the models share the backbone's
    for task in steps[0]:
        if trial.work == "mlm":
            models[task] = keras_hub.models.BertMaskedLM(backbone)
        else:
            models[task] = keras_hub.models.BertTextClassifier(backbone, OUTPUTS_BY_TASK[task])
        weights_by_id |= {id(weight): weight for weight in models[task].trainable_weights}
    weights = list(weights_by_id.values())
    optimizer = keras.optimizers.AdamW(1e-4, global_clipnorm=1.0)
    optimizer.build(weights)

    # One call for each task, or each combination of the tasks' lengths would be compiled.
    @tf.function(jit_compile=True, autograph=False)
    def compute_gradients(task, batch):
        with tf.GradientTape() as tape:
            loss = compute_loss(models[task], task, batch)
        variables = [weight.value for weight in weights]
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    @tf.function(jit_compile=True, autograph=False)
    def apply_gradients(gradients_by_task):
        optimizer.apply([tf.add_n(parts) for parts in zip(*gradients_by_task, strict=True)])

    def take_steps():
        for step in steps:
            apply_gradients([compute_gradients(task, batch) for task, batch in step.items()])

    take_turns(take_steps)


def time_prediction(trial):
    """Goes from a list of strings to probabilities in each round."""
    model = keras_hub.models.BertTextClassifier(
        build_backbone(trial), OUTPUTS_BY_TASK["stars"], activation="softmax"
    )
    vocabulary = (trial.model / "vocab.txt").read_text(encoding="utf-8").split("\n")[:-1]
    # KerasHub's own tokenizer is many times slower than this one.
    tokenizer = tf_text.FastBertTokenizer(
        vocabulary, token_out_type=tf.int32, lower_case_nfd_strip_accents=True
    )
    texts = trial.read_texts()
    cls_column = np.full((len(texts), 1), vocabulary.index("[CLS]"), np.int32)
    sep_column = np.full((len(texts), 1), vocabulary.index("[SEP]"), np.int32)

    @tf.function(jit_compile=True, autograph=False)
    def forward(ids):
        return model({"token_ids": ids, "padding_mask": tf.sign(ids), "segment_ids": 0 * ids})

    def predict():
        tokens = tokenizer.tokenize(texts)[:, : LENGTH - 2]
        tokens = tf.concat([cls_column, tokens, sep_column], axis=1)
        ids = tokens.to_tensor(shape=[None, LENGTH]).numpy()
        lengths = tokens.row_lengths().numpy()
        for rows in np.argsort(lengths).reshape(-1, BATCH_SIZE):
            length = round_up(lengths[rows].max(), _LENGTH_MULTIPLE)
            forward(ids[rows, :length]).numpy()

    take_turns(predict)


if __name__ == "__main__":
    run_contender(time_training, time_prediction)
