"""Has Transformers itself make a toy model of each family and head, and records its outputs.

    PYTHON tests/pretrained/families/record.py

PYTHON is that of an environment with torch and transformers. The weights are random.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import tokenizers as tk
import torch
import transformers as hf

FOLDER = Path(__file__).parent / "transformers_made"
TEXTS = [
    "The tea was GREAT, and the soup was stale.",
    "  two  spaces\tand a\nline ",
    "Thé très frais: 茶 😀 чай, covid19 [E1]!",
    "okay",
    "this bread is very plain and the jam is awful, and this tea is very fresh and great " * 2,
]
PAIRS = [("is the tea great", TEXTS[0]), ("jam", TEXTS[4]), (TEXTS[2], "okay")]
CORPUS = [text.replace("covid19 [E1]", "") for text in TEXTS] * 3
HEADS = {
    "MaskedLM": [],
    "SequenceClassification": ["good", "bad", "fair"],
    "TokenClassification": ["B-LOC", "I-LOC", "O", "B-PER", "I-PER"],
    "QuestionAnswering": ["LABEL_0", "LABEL_1"],
}
BERT_SPECIALS = {
    f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
}
ROBERTA_SPECIALS = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>"}
ROBERTA_SPECIALS |= {"unk_token": "<unk>", "mask_token": "<mask>"}


def wordpiece():
    letters = [*"abcdefghijklmnopqrstuvwxyz19.,"]
    tokens = [*BERT_SPECIALS.values(), *letters, *(f"##{c}" for c in letters), "the", "tea", "is"]
    return hf.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def with_added_tokens():
    tokenizer = wordpiece()
    tokenizer.add_tokens(["covid19", "very plain"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["[E1]"]})
    return tokenizer


def framed(tokenizer, specials, pair):
    cls, sep = specials["cls_token"], specials["sep_token"]
    ids = [(token, tokenizer.token_to_id(token)) for token in (cls, sep)]
    tokenizer.post_processor = tk.processors.TemplateProcessing(f"{cls} $A {sep}", pair, ids)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **specials)


def byte_level(specials, pair):
    tokenizer = tk.Tokenizer(tk.models.BPE())
    tokenizer.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tk.decoders.ByteLevel()
    options = {"special_tokens": list(specials.values()), "vocab_size": 320}
    trainer = tk.trainers.BpeTrainer(
        initial_alphabet=tk.pre_tokenizers.ByteLevel.alphabet(), **options
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return framed(tokenizer, specials, pair)


def unigram():
    words = sorted({f"▁{word}" for text in CORPUS for word in text.split() if word.isascii()})
    letters = sorted({*"".join(CORPUS).replace("😀", "")} - set(" \t\n") | {"▁"})
    pieces = [*ROBERTA_SPECIALS.values(), *words[::2], *letters]
    tokenizer = tk.Tokenizer(tk.models.Unigram([(piece, -1.0) for piece in pieces], 3))
    tokenizer.normalizer = tk.normalizers.NFKC()
    steps = [tk.pre_tokenizers.WhitespaceSplit(), tk.pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        tk.pre_tokenizers.Sequence(steps),
        tk.decoders.Metaspace(),
    )
    tokenizer.add_special_tokens(list(ROBERTA_SPECIALS.values()))
    return framed(tokenizer, ROBERTA_SPECIALS, "<s> $A </s> </s> $B </s>")


SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 6}
SIZES |= {"max_position_embeddings": 130}
ROBERTA = SIZES | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
MODERN = SIZES | {"num_hidden_layers": 4, "global_attn_every_n_layers": 2, "local_attention": 6}
MODERN |= dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"))
ONE = ["SequenceClassification"]
MODELS = {  # a config, a tokenizer and the heads
    "distilbert": ("distilbert", {**SIZES, "hidden_dim": 6}, wordpiece, HEADS),
    "roberta": (
        "roberta",
        ROBERTA,
        lambda: byte_level(ROBERTA_SPECIALS, "<s> $A </s> </s> $B </s>"),
        HEADS,
    ),
    "xlm-roberta": ("xlm-roberta", ROBERTA, unigram, ["MaskedLM"]),
    "modernbert": (
        "modernbert",
        MODERN,
        lambda: byte_level(BERT_SPECIALS, "[CLS] $A [SEP] $B [SEP]"),
        HEADS,
    ),
    "modernbert-mean": ("modernbert", MODERN | {"classifier_pooling": "mean"}, wordpiece, ONE),
    "bert-unigram": ("bert", SIZES, unigram, ONE),
    "bert-added": ("bert", SIZES, with_added_tokens, ["TokenClassification"]),
}


def record(name, model_type, sizes, make_tokenizer, heads):
    tokenizer, folder = make_tokenizer(), FOLDER / name
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str())
    has_segments = name == "bert-added"
    expected = {}
    for head in heads:
        options = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        options |= {"id2label": dict(enumerate(HEADS[head]))} if HEADS[head] else {}
        config = hf.AutoConfig.for_model(model_type, **sizes, **options)
        model = getattr(hf, f"AutoModelFor{head}").from_config(config).eval()
        for key, weight in model.named_parameters():
            is_gain = "norm" in key.lower() and key.endswith("weight")
            weight.data = torch.randn_like(weight) * (0.2 if "bias" in key else 0.4) + is_gain
        model.save_pretrained(folder / head)
        for given, columns in (("texts", [TEXTS]), ("pairs", list(zip(*PAIRS, strict=True)))):
            batch = tokenizer(
                *map(list, columns),
                padding="max_length",
                max_length=128,
                return_token_type_ids=True,
                return_tensors="pt",
            )
            expected |= {f"{given}/{key}": value.numpy() for key, value in batch.items()}
            if not has_segments:
                del batch["token_type_ids"]
            with torch.no_grad():
                found, hidden = model(**batch), model.base_model(**batch).last_hidden_state
            logits = found.get("logits")
            logits = (
                torch.stack([found.start_logits, found.end_logits], -1)
                if logits is None
                else logits
            )
            is_token = batch["attention_mask"] == 1
            expected[f"{given}/{head}/hidden"] = hidden[is_token].numpy()
            logits = logits[:, 1] if head == "MaskedLM" else logits
            expected[f"{given}/{head}/logits"] = (
                logits[is_token] if logits.ndim == 3 else logits
            ).numpy()
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, parts in MODELS.items():
        record(name, *parts)
    (FOLDER / "inputs.json").write_text(json.dumps({"texts": TEXTS, "pairs": PAIRS}) + "\n")
