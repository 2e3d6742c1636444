"""BERT as the paper has it, padded and computed everywhere, sharing no code with tfbert."""

import tensorflow as tf


def dense(w, name, x):
    return x @ w[f"{name}/kernel"] + w[f"{name}/bias"]


def norm(w, name, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    gamma, beta = w[f"{name}/LayerNorm/gamma"], w[f"{name}/LayerNorm/beta"]
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)


def gelu(x):
    return tf.nn.gelu(x, approximate=True)


def layer(w, name, x, mask, config):
    head_size = config.hidden_size // config.num_attention_heads
    heads = w[f"{name}/attention/self/query/kernel"].shape[1] // head_size
    q, k, v = (
        tf.stack(tf.split(dense(w, f"{name}/attention/self/{part}", x), heads, axis=-1), axis=1)
        for part in ("query", "key", "value")
    )
    scores = tf.matmul(q, k, transpose_b=True) / q.shape[-1] ** 0.5
    scores += (1 - tf.cast(mask, x.dtype))[:, None, None, :] * -1e4
    context = tf.concat(tf.unstack(tf.nn.softmax(scores) @ v, axis=1), axis=-1)
    x = norm(w, f"{name}/attention/output", x + dense(w, f"{name}/attention/output/dense", context))
    inner = gelu(dense(w, f"{name}/intermediate/dense", x))
    return norm(w, f"{name}/output", x + dense(w, f"{name}/output/dense", inner))


def sequence_output(w, config, features, perturbation=0):
    ids, mask, segments = features
    x = (
        tf.gather(w["bert/embeddings/word_embeddings"], ids)
        + tf.gather(w["bert/embeddings/token_type_embeddings"], segments)
        + w["bert/embeddings/position_embeddings"][: ids.shape[1]]
    )
    x = norm(w, "bert/embeddings", x) + perturbation
    for n in range(config.num_hidden_layers):
        x = layer(w, f"bert/encoder/layer_{n}", x, mask, config)
    return x


def outputs(w, model, features, task, perturbation=0):
    x = sequence_output(w, model.encoder, features, perturbation)
    if model.head_kind == "bert":
        x = layer(w, f"heads/{task}/layer", x, features.input_mask, model.encoder)
    if model.head(task).per_token:
        pass
    elif model.pooling == "mean":
        mask = tf.cast(features.input_mask, x.dtype)[..., None]
        x = tf.reduce_sum(x * mask, axis=1) / tf.reduce_sum(mask, axis=1)
    else:
        x = x[:, 0]
    if model.pooling == "pooler" and not model.head(task).per_token:
        x = tf.tanh(dense(w, "bert/pooler/dense", x))
    if model.head_kind != "linear":
        x = gelu(dense(w, f"heads/{task}/hidden_1", gelu(dense(w, f"heads/{task}/hidden_0", x))))
    return dense(w, f"heads/{task}/output", x)
