"""What other libraries make of a model, in a process that has no tfbert.

    python other_process.py FUNCTION FOLDER

It reads the function's arguments from FOLDER/arguments.json, and writes FOLDER/result.json. Each
function imports only its own libraries, since this file runs in two environments.
"""

import json
import sys
from pathlib import Path

_MAX_ANSWER_LENGTH = 30


def tokenize(name, texts):
    """Returns Transformers' token ids for each text, without special tokens."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


def encode(name, pairs, length):
    """Returns Transformers' features of the pairs, and its encoder's outputs at the real tokens.

    `rounding_error` is how far those outputs are from its own in float64.
    """
    import torch
    from transformers import AutoModel, AutoTokenizer

    batch = AutoTokenizer.from_pretrained(name)(
        [tuple(pair) for pair in pairs],
        padding="max_length",
        truncation=True,
        max_length=length,
        return_tensors="pt",
    )
    is_token = batch["attention_mask"] == 1
    model = AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        outputs = model(**batch)
        exact_states = model.double()(**batch).last_hidden_state[is_token]
    hidden_states = outputs.last_hidden_state[is_token]
    return {
        "input_ids": batch["input_ids"],
        "hidden_states": hidden_states,
        "pooled": outputs.get("pooler_output"),
        "rounding_error": (exact_states - hidden_states).abs().max(),
    }


def _load_finetuned(name):
    import transformers

    [architecture] = transformers.AutoConfig.from_pretrained(name).architectures
    model = getattr(transformers, architecture).from_pretrained(name).eval()
    model.requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def predict_numbers(name, inputs):
    """Returns the probabilities of each text or pair or, for regression, its number."""
    model, tokenizer = _load_finetuned(name)
    rows = []
    for texts in inputs:
        [logits] = model(**tokenizer(*texts, return_tensors="pt")).logits
        if len(logits) == 1:
            rows.append(logits)
        elif model.config.problem_type == "multi_label_classification":
            rows.append(logits.sigmoid())
        else:
            rows.append(logits.softmax(0))
    return rows


def compute_token_logits(name, texts):
    """Returns a tagger's logits for every token, of one text after the other."""
    model, tokenizer = _load_finetuned(name)
    rows = []
    for text in texts:
        rows += model(**tokenizer(text, return_tensors="pt")).logits[0].tolist()
    return rows


def find_entities(name, texts):
    """Returns the type, start and end of each text's entities."""
    import transformers

    pipeline = transformers.pipeline("token-classification", name, aggregation_strategy="first")
    entities_by_text = []
    for entities in pipeline(texts):
        spans = [[entity["entity_group"], entity["start"], entity["end"]] for entity in entities]
        entities_by_text.append(spans)
    return entities_by_text


def answer_questions(name, pairs):
    """Returns each best answer. Transformers has no pipeline for this, so it tries every span."""
    model, tokenizer = _load_finetuned(name)
    answers = []
    for question, passage in pairs:
        batch = tokenizer(question, passage, return_offsets_mapping=True, return_tensors="pt")
        [offsets] = batch.pop("offset_mapping")
        outputs = model(**batch)
        start_logits = outputs.start_logits[0].tolist()
        end_logits = outputs.end_logits[0].tolist()
        in_passage = [position for position, side in enumerate(batch.sequence_ids()) if side == 1]
        span_scores = {}
        for start in in_passage:
            for end in in_passage:
                if 0 <= end - start < _MAX_ANSWER_LENGTH:
                    span_scores[start, end] = start_logits[start] + end_logits[end]
        start, end = max(span_scores, key=span_scores.get)
        answers.append(passage[offsets[start, 0] : offsets[end, 1]].strip())
    return answers


def classify_with_transformers(folder, texts):
    """Returns the probabilities that Transformers' pipeline gives, in the order of the labels."""
    import transformers

    pipeline = transformers.pipeline("text-classification", folder, truncation=True, top_k=None)
    rows = []
    for scores in pipeline(texts):
        by_label = {score["label"]: score["score"] for score in scores}
        rows.append([by_label[label] for label in sorted(by_label)])
    return rows


def classify_with_savedmodel(folder, texts):
    """Returns the probabilities of a SavedModel."""
    import tensorflow as tf
    import tensorflow_text  # noqa: F401  (it registers the tokenizer's ops)

    model = tf.saved_model.load(folder)
    return model.signatures["serving_default"](text=tf.constant(texts))["probabilities"].numpy()


def classify_with_kerashub(folder, texts):
    """Returns the probabilities of a KerasHub preset."""
    from keras_hub.models import TextClassifier

    return TextClassifier.from_preset(folder, activation="softmax").predict(texts, verbose=0)


def main():
    function = globals()[sys.argv[1]]
    folder = Path(sys.argv[2])
    result = function(*json.loads((folder / "arguments.json").read_text()))
    (folder / "result.json").write_text(json.dumps(result, default=lambda array: array.tolist()))


if __name__ == "__main__":
    main()
