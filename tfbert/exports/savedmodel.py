"""A SavedModel from raw strings to answers, with all of the preprocessing in its graph."""

import keyword
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text
from keras import ops

from tfbert.exports import Contents, Exported, embedding_notes, require_answers
from tfbert.exports.savedmodel_outputs import build_signature_outputs
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack_one_per_row
from tfbert.models.tensors import Tensor
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.runtime.choices import Clean
from tfbert.runtime.cleaning import (
    HTML_ATTRIBUTE_NAME,
    HTML_ATTRIBUTE_VALUES,
    HTML_NAMED_ENTITIES,
    HTML_NUMERIC_ENTITY,
    HTML_TAG_END,
    HTML_TAG_START,
)
from tfbert.runtime.decoding import SpanDecoder, TagDecoder, candidates
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import build_features
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import PADDING_LOGIT, SentenceModel
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.tags import (
    OUTSIDE,
    build_continuation_mask,
    build_transition_scores,
    build_within_token_scores,
    decode_tag_ids,
    get_entity_type,
    is_bio,
)
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns
from tfbert.runtime.tokenizer import MAX_WORD_CHARACTERS, Tokens
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.windows import Windows, cut_windows
from tfbert.runtime.words import CJK, SPACES, UNSPACED

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
_STEP = 32  # examples at a time, so that a request of any size fits in memory
_SEPARATOR = b"\xff"  # no text in UTF-8 has this byte
# Deleted from every text first, so it is free to stand for a word that cannot be spelled.
_UNSPELLABLE = "\ufffd"
_FIRST_STAND_IN = 0xF0000  # of the private characters that stand for added tokens

_TAG = f"{HTML_TAG_START}({HTML_ATTRIBUTE_NAME}({'|'.join(HTML_ATTRIBUTE_VALUES)}))*{HTML_TAG_END}"
_ENTITY = "|".join([HTML_NUMERIC_ENTITY, *HTML_NAMED_ENTITIES])


def write(folder: Path, contents: Contents) -> Exported:
    require_answers(contents)
    run, tasks = contents.source, contents.tasks
    if not run.vocabulary.rules:
        raise TfbertError(
            f"A SavedModel holds its tokenizer, and tfbert has only WordPiece in TensorFlow's ops. "
            f"{run.display_name} has another, so use --format onnx."
        )
    config = contents.model
    pooler = config.pooling == "pooler" and not tasks
    weights, layout = contents.weights, run.layout
    model = build_from_weights(weights, MultitaskModel, config, layout, pooler, dtype="float32")
    signatures: dict[str, Any] = {}
    for task in tasks:
        own = _signatures(run, model, task, contents.ngrams.get(task.name))
        signatures |= {task.name + suffix: function for suffix, function in own.items()}
    if len(tasks) < 2:  # among several tasks, any default would be a guess
        alone = None if tasks else _signature(run, model, None, None, contents.sentence_model)
        signatures[_DEFAULT] = alone or signatures[tasks[0].name]
    root = tf.Module()
    root.weights = {name: variable.value for name, variable in get_named_variables(model).items()}
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:  # as on a full disk
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(f"Could not write the SavedModel: {cause}") from error

    name = _DEFAULT if _DEFAULT in signatures else tasks[0].name
    inputs = _input_names(tasks[0] if tasks else None)
    code = f"""\
import tensorflow as tf
import tensorflow_text  # registers the tokenizer's ops
model = tf.saved_model.load(folder)
model.signatures["{name}"]({", ".join(f'{each}=tf.constant(["A text."])' for each in inputs)})"""
    if len(signatures.keys() - {_DEFAULT}) > 1:
        names = ", ".join(name for name in signatures if name != _DEFAULT)
        return Exported(code, [f"Its signatures are {names}."])
    return Exported(code, embedding_notes(contents))


def _input_names(task: Task | None) -> Sequence[str]:
    """Three or more columns keep their own names, as far as a keyword argument can."""
    if not (task and task.text[2:]):
        return name_text_columns(len(task.text) if task else 1)
    names = [re.sub(r"\W+", "_", name.strip(), flags=re.ASCII) for name in task.text]
    are_usable = all(name[:1].isalpha() and not keyword.iskeyword(name.lower()) for name in names)
    are_distinct = len({name.lower() for name in names}) == len(names)
    return names if are_usable and are_distinct else name_text_columns(len(names))


def _signatures(
    run: Model, model: MultitaskModel, task: Task, head: NgramHead | None
) -> dict[str, Any]:
    """By what follows the task's name. For windows, `read` takes one example's strings."""
    kind = kind_of(task)
    if not kind.has_windows:
        return {"": _signature(run, model, task, head)}
    tokenizer, length = GraphWordPiece(run.vocabulary), run.layout.max_seq_length

    def read(*texts: Tensor) -> tuple[Windows, Tensor]:
        question = tokenizer(texts[0][None]).ids if texts[1:] else None
        tokens = tokenizer.with_offsets(texts[-1])
        windows = cut_windows(task, run.vocabulary, length, *tokens, question, ops)
        return windows, _outputs(model, task, windows.features)

    for decoder, signatures in ((TagDecoder, _tag_signatures), (SpanDecoder, _span_signatures)):
        if isinstance(kind, decoder):
            return signatures(task, read)
    raise TfbertError(f"A SavedModel cannot decode the kind {task.kind}. Use --format onnx.")


def _signature(
    run: Model,
    model: MultitaskModel,
    task: Task | None,
    head: NgramHead | None,
    sentences: SentenceModel | None = None,
) -> Any:
    tokenizer, inputs = (
        GraphWordPiece(run.vocabulary, task.clean if task else run.embedding_clean),
        _input_names(task),
    )

    def serve(*texts: Tensor) -> dict[str, Tensor]:
        if sentences and sentences.prompt:
            texts = (sentences.prompt + texts[0],)
        message = f"{' and '.join(inputs)} must hold as many strings."
        same_size = tf.assert_equal(tf.size(texts[0]), list(map(tf.size, texts)), message)
        with tf.control_dependencies([same_size]):
            tokens = list(map(tokenizer, texts))
        outputs = _outputs(model, task, build_features(tokens, run.vocabulary, run.layout, ops)[0])
        if head:
            outputs = head.joined(outputs, _ngram_outputs(head, tokens))
        if sentences and sentences.normalizes:
            outputs = tf.math.l2_normalize(outputs, axis=1)
        return build_signature_outputs(task, outputs, ops) if task else {"embedding": outputs}

    specs = (tf.TensorSpec([None], tf.string, each) for each in inputs)
    return tf.function(serve, autograph=False).get_concrete_function(*specs)


def _outputs(model: MultitaskModel, task: Task | None, features: Features) -> Tensor:
    """Examples of like length go through together, cut to their longest, so padding is cheap."""
    config, encoder = model.encoder, model.encoder
    lengths = tf.reduce_sum(features.input_mask, axis=1)
    order, count = tf.argsort(lengths), tf.size(lengths)

    per_token, length = task and config.head(task.name).per_token, model.layout.max_seq_length

    def step(start: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        chosen = order[start : start + _STEP]
        longest = lengths[chosen[-1]]
        some = Features(*(tf.gather(each, chosen)[:, :longest] for each in features))
        if task:
            found = model(some, examples={task.name: None})[task.name]
        else:
            found = encoder.pool(
                encoder.run_lower_blocks(pack_one_per_row(some, ops)), config.pooling
            )
        if per_token:
            cut = [(0, 0), (0, length - longest), (0, 0)]
            found = tf.pad(found, cut, constant_values=PADDING_LOGIT)
        return start + _STEP, tf.tensor_scatter_nd_update(outputs, chosen[:, None], found)

    width = config.head(task.name).outputs if task else config.encoder.hidden_size
    empty = tf.zeros([count, length, width] if per_token else [count, width])
    return tf.while_loop(lambda start, _: start < count, step, (0, empty), parallel_iterations=1)[1]


# NumPy's functions, as far as the n-gram head uses them. Those of `keras.ops` lack some.
_AS_NUMPY = SimpleNamespace(
    **{name: getattr(tf, name) for name in ("cumsum", "minimum", "ones_like", "reshape", "sqrt")},
    arange=lambda count: tf.range(count, dtype=tf.int64),
    array=tf.cast,
    bincount=lambda places, values, count: tf.math.unsorted_segment_sum(values, places, count),
    concatenate=lambda parts: tf.concat(list(parts), 0),
    log1p=tf.math.log1p,
    repeat=lambda values, counts: tf.repeat(values, counts, axis=0),
    searchsorted=lambda keys, wanted: tf.searchsorted(keys, wanted, out_type=tf.int64),
    size=lambda values: tf.size(values, tf.int64),
    take=tf.gather,
    unique=lambda values, return_inverse: tf.unique(values, tf.int64),
    where=lambda mask, a, b: tf.where(mask, tf.cast(a, tf.int64), tf.cast(b, tf.int64)),
)


def _ngram_outputs(head: NgramHead, texts: Sequence[Tokens]) -> Tensor:
    columns = [tf.RaggedTensor.from_row_lengths(*each) for each in texts]
    count, size = tf.size(texts[0].lengths), head.batch_size

    def step(start: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        rows = (each[start : start + size] for each in columns)
        found = head.of_batch([Tokens(r.values, r.row_lengths()) for r in rows], _AS_NUMPY)
        places = start + tf.range(tf.shape(found)[0])[:, None]
        return start + size, tf.tensor_scatter_nd_update(outputs, places, found)

    empty = tf.zeros([count, len(head.bias)])
    return tf.while_loop(lambda start, _: start < count, step, (0, empty), parallel_iterations=1)[1]


# --- Decoding again, in TensorFlow ops. No answer is an empty string, at -1, and so is padding.


_Answers = dict[str, Tensor]


def _tag_signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    def tag_ids(text: Tensor, words: Tensor) -> Tensor:
        windows, outputs = read(text)
        pieces = tf.searchsorted(windows.offsets[:, 1], words[:, 0], "right")
        starts = tf.concat([windows.offsets[:, 0], [2**31 - 1]], 0)
        has_piece = tf.gather(starts, pieces) < words[:, 1]
        places = tf.gather(tf.pad(windows.homes, [(0, 1)]), pieces)
        logits = tf.gather(tf.reshape(outputs, [-1, len(task.classes)]), places)
        before = tf.concat([[-1], tf.where(has_piece, pieces, -1)], 0)[:-1]
        inner = tf.where(has_piece & (pieces == before))
        continued = tf.gather_nd(logits, inner)[:, :, None] + build_within_token_scores(
            task.classes
        )
        logits = tf.tensor_scatter_nd_update(logits, inner, tf.reduce_max(continued, axis=1))
        logits = tf.where(has_piece[:, None], logits, 0.0)
        return tf.argmax(logits, 1, tf.int32) if task.is_imported else _best_tags(task, logits)

    def begins(ids: Tensor) -> Tensor:
        """For each word, and then for the end: whether it continues no entity."""
        joins = tf.gather_nd(
            build_continuation_mask(task.classes), tf.stack([ids[:-1], ids[1:]], axis=1)
        )
        return tf.concat([[True], ~joins, [True]], 0)[: tf.size(ids) + 1]

    def of_text(text: Tensor) -> _Answers:
        ids = tag_ids(text, words := graph_word_offsets(text))
        is_in = tf.gather([tag != OUTSIDE for tag in task.classes], ids)
        parts = begins(ids)
        starts, ends = words[:, 0][is_in & parts[:-1]], words[:, 1][is_in & parts[1:]]
        types = tf.gather([get_entity_type(task.classes, tag) for tag in task.classes], ids)
        found = {"prediction": characters_of(text, starts, ends), "start": starts, "end": ends}
        return found | {"type": types[is_in & parts[:-1]]}

    def of_words(words: Tensor) -> _Answers:
        # The empty strings at the end of a row are padding.
        words = words[: tf.reduce_max(tf.concat([[0], tf.where(words != "")[:, 0] + 1], 0))]
        sizes = tf.strings.length(words, unit="UTF8_CHAR")
        starts = tf.cumsum(sizes + 1, exclusive=True)
        text = tf.strings.reduce_join(words, separator=" ")
        ids = tag_ids(text, tf.stack([starts, starts + sizes], axis=1))
        first = [decode_tag_ids(task.classes, np.array([n]))[0] for n in range(len(task.classes))]
        inner = [f"I{tag[1:]}" if is_bio(task.classes) else tag for tag in first]
        tags = tf.where(begins(ids)[:-1], tf.gather(first, ids), tf.gather(inner, ids))
        return {"prediction": tags}

    types = {"prediction": tf.string, "type": tf.string, "start": tf.int32, "end": tf.int32}
    texts = tf.TensorSpec([None], tf.string, "text")
    words = tf.TensorSpec([None, None], tf.string, "words")
    by_word = _for_each(of_words, words, {"prediction": tf.string})
    return {"": _for_each(of_text, texts, types), "/words": by_word}


def _for_each(answer: Callable[[Tensor], _Answers], spec: Any, types: dict[str, tf.DType]) -> Any:
    def serve(examples: Tensor) -> _Answers:
        ragged = {k: tf.RaggedTensorSpec([None], dtype, 0) for k, dtype in types.items()}
        found = tf.map_fn(answer, examples, fn_output_signature=ragged, parallel_iterations=2)
        return {k: v.to_tensor("" if v.dtype == tf.string else -1) for k, v in found.items()}

    return tf.function(serve, autograph=False).get_concrete_function(spec)


def _best_tags(task: Task, logits: Tensor) -> Tensor:
    """`best_tags`. A word more at the end keeps a text without words from being special."""
    allowed, logits = build_transition_scores(task.classes), tf.pad(logits, [(0, 1), (0, 0)])

    def forward(before: tuple[Tensor, Tensor], scores: Tensor) -> tuple[Tensor, Tensor]:
        options = before[0][:, None] + allowed
        return tf.reduce_max(options, 0) + scores, tf.argmax(options, 0, tf.int32)

    start = tf.one_hot(0, len(allowed), 0.0, float("-inf")), tf.zeros(len(allowed), tf.int32)
    _, sources = tf.scan(forward, logits, start)
    # Tag 0 may follow any, so the best way to it at the extra word is the best of all.
    return tf.scan(lambda tag, source: source[tag], sources, tf.constant(0), reverse=True)[1:]


def _span_signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    def answer(texts: Tensor) -> dict[str, Tensor]:
        windows, outputs = read(texts[0], texts[1])
        found = candidates(task, windows, outputs, ops)
        best = tf.argmax(found.scores)
        has_answer = tf.math.is_finite(found.scores[best])
        if task.version_2_with_negative:
            gap = tf.reduce_min(tf.reduce_sum(outputs[:, 0], axis=1)) - found.scores[best]
            has_answer &= gap <= (task.null_score_diff_threshold or 0)
        offsets = tf.pad(windows.offsets, [(1, 0), (0, 0)], constant_values=-1)
        start = offsets[tf.where(has_answer, found.first[best] + 1, 0), 0]
        end = offsets[tf.where(has_answer, found.last[best] + 1, 0), 1]
        text = characters_of(texts[1], start[None], end[None])[0]
        return {"prediction": text, "start": start, "end": end}

    def serve(questions: Tensor, passages: Tensor) -> dict[str, Tensor]:
        types = {"prediction": tf.string, "start": tf.int32, "end": tf.int32}
        pairs = tf.stack([questions, passages], axis=1)
        return tf.map_fn(answer, pairs, fn_output_signature=types, parallel_iterations=2)

    specs = (tf.TensorSpec([None], tf.string, name) for name in _input_names(task))
    return {"": tf.function(serve, autograph=False).get_concrete_function(*specs)}


# --- The tokenizer again. tensorflow-text's own BERT tokenizers normalise differently (NFKC, case
# folding, control characters as spaces) and so give other ids. Only its WordPiece step is used.


@cache
def _list_category_ranges() -> list[tuple[str, int, int]]:
    """Lists the runs of code points that share a Unicode category, with their first and last."""
    categories = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    ranges = []
    first = 0
    for category, members in groupby(categories):
        count = len(list(members))
        ranges.append((category, first, first + count - 1))
        first += count
    return ranges


def _spell_categories(*prefixes: str) -> str:
    """Spells out Unicode categories, such as "P" or "Mn", for a character class of a pattern.

    TensorFlow knows another version of Unicode than Python does, so with its own `\\p{...}` it
    would read the newest characters otherwise than the run.
    """
    return "".join(
        rf"\x{{{first:x}}}-\x{{{last:x}}}"
        for category, first, last in _list_category_ranges()
        if category.startswith(prefixes)
    )


def _split_around(texts: Tensor, pattern: str) -> tf.RaggedTensor:
    """Splits each text into the pattern's matches and what stands between them.

    tensorflow-text's `regex_split` would drop all that follows a NUL.
    """
    marked = tf.strings.regex_replace(texts, pattern, _SEPARATOR + rb"\0" + _SEPARATOR)
    return tf.strings.split(marked, _SEPARATOR)


class GraphWordPiece:
    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        assert vocabulary.rules, "it is no WordPiece"
        self.vocabulary, self._clean, self._rules = vocabulary, clean, vocabulary.rules
        added = *self._rules.added, *self._rules.added_normalized
        self._stand_ins = {token: chr(_FIRST_STAND_IN + n) for n, token in enumerate(added)}
        # The trie refuses empty and repeated tokens. The last of a repeat wins, as in the original.
        pieces = [
            self._stand_ins.get(token, token)
            if token and vocabulary.ids[token] == index and _UNSPELLABLE not in token
            else f"\x01{index}"
            for index, token in enumerate(vocabulary.tokens)
        ]
        self._wordpiece = tf_text.FastWordpieceTokenizer(
            pieces,
            max_bytes_per_word=4 * MAX_WORD_CHARACTERS + 1,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )

    def __call__(self, texts: Tensor) -> Tokens:
        spaced = self._spaced(clean_up(texts, self._clean))
        ids = self._wordpiece.tokenize(tf.strings.split(_shortened(spaced))).merge_dims(1, 2)
        return Tokens(ids.values, tf.cast(ids.row_lengths(), tf.int32))

    def with_offsets(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """One text's ids, and where each token starts and ends in characters. No clean-up."""
        words = tf.strings.split(self._spaced(text[None])).values
        pieces = self._wordpiece.tokenize(_shortened(words))
        # Without their spaces, the normalized characters are the tokens, end to end.
        spelled = [len(t.removeprefix("##").replace(" ", "")) for t in self.vocabulary.tokens]
        sizes = tf.gather(spelled, pieces.values)
        whole = tf.gather(_length(words), pieces.value_rowids())
        sizes = tf.where(pieces.values == self.vocabulary.unknown_id, whole, sizes)

        characters = tf.strings.unicode_split(text, "UTF-8")
        normalized = self._normalized(characters)
        is_space = normalized == " "
        yields = tf.where(is_space, 0, _length(normalized))
        done, ends = tf.cumsum(yields), tf.cumsum(sizes)
        first = tf.searchsorted(done, ends - sizes, "right")
        last = tf.searchsorted(done, ends - 1, "right")
        # An accent that was dropped stays with its letter.
        stops = tf.cast(tf.where(tf.concat([is_space | (yields > 0), [True]], 0))[:, 0], tf.int32)
        after = tf.gather(stops, tf.searchsorted(stops, last, "right"))
        return pieces.values, tf.stack([first, after], axis=1)

    def _normalized(self, texts: Tensor) -> Tensor:
        replace = tf.strings.regex_replace
        # These three control characters are spaces, and BERT deletes the others.
        texts = replace(texts, r"[\t\n\r]", " ")
        texts = replace(texts, rf"[{_spell_categories('Cc', 'Cf')}\x{{FFFD}}]", "")
        # Replacing each plain space by itself would only take time.
        other_spaces = _spell_categories("Z").removeprefix(r"\x{20}-\x{20}")
        texts = replace(texts, f"[{other_spaces}]", " ")
        if self._rules.lowercase:
            # ASCII first: the Unicode pass follows the locale, and Turkish has a dotless i.
            texts = tf.strings.lower(tf.strings.lower(texts), encoding="utf-8")
        if self._rules.strip_accents:
            texts = tf_text.normalize_utf8(texts, "NFD")
            texts = replace(texts, f"[{_spell_categories('Mn')}]", "")
        return texts

    def _spaced(self, texts: Tensor) -> Tensor:
        """With a space around each word."""
        rules = self._rules
        texts = self._normalized(self._with_stand_ins(texts, rules.added, rules.added))
        with tf.init_scope():
            forms = self._normalized(tf.constant(rules.added_normalized, tf.string)).numpy()
        texts = self._with_stand_ins(texts, rules.added_normalized, [f.decode() for f in forms])
        chinese = CJK if rules.splits_chinese else ""
        alone = f"[{_spell_categories('P')}[:punct:]{chinese}]"
        return tf.strings.regex_replace(texts, alone, r" \0 ")

    def _with_stand_ins(self, texts: Tensor, tokens: Sequence[str], forms: Sequence[str]) -> Tensor:
        """Replaces each token's form by one character that is a word. The longest comes first."""
        if not tokens:
            return texts
        quoted = ("".join(rf"\x{{{ord(c):x}}}" for c in form) for form in sorted(forms, key=len))
        pattern = "|".join(reversed(list(quoted)))
        parts = _split_around(texts, pattern)
        matches = parts.values[:, None] == tf.constant(forms)
        stand_ins = tf.gather([f" {self._stand_ins[t]} " for t in tokens], tf.argmax(matches, 1))
        values = tf.where(tf.reduce_any(matches, axis=1), stand_ins, parts.values)
        return tf.strings.reduce_join(parts.with_values(values), axis=1)


def graph_word_offsets(text: Tensor) -> Tensor:
    """`word_offsets`, as a tensor of shape (words, 2)."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    is_space = tf.strings.regex_full_match(characters, f"[{SPACES}]")
    alone = f"[{_spell_categories('P')}[:punct:]{UNSPACED}]"
    is_alone = tf.strings.regex_full_match(characters, alone)
    parts = tf.concat([[True], is_space | is_alone, [True]], 0)
    starts, lasts = (tf.where(~is_space & (is_alone | each)) for each in (parts[:-2], parts[2:]))
    return tf.cast(tf.concat([starts, lasts + 1], axis=1), tf.int32)


def characters_of(text: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Parts of a text. Unlike `substr`, it lets an empty one start at the text's end."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    return tf.strings.reduce_join(tf.gather(characters, tf.ragged.range(starts, ends)), axis=1)


def _length(texts: Tensor) -> Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def _shortened(texts: Tensor) -> Tensor:
    return tf.strings.regex_replace(texts, f"[^ ]{{{MAX_WORD_CHARACTERS + 1},}}", _UNSPELLABLE)


def clean_up(texts: Tensor, clean: Clean) -> Tensor:
    if clean == "none":
        return texts
    return _decode_entities(tf.strings.regex_replace(texts, _TAG, " "))


def _decode_entities(texts: Tensor) -> Tensor:
    pieces = _split_around(texts, _ENTITY)
    places = tf.where(tf.strings.regex_full_match(pieces.values, _ENTITY))
    entities = tf.gather_nd(pieces.values, places)

    numbered = tf.strings.regex_full_match(entities, HTML_NUMERIC_ENTITY)
    digits = tf.strings.regex_replace(
        tf.where(numbered, entities, "&#0;"), HTML_NUMERIC_ENTITY, r"0\1"
    )
    # Only the parser of floats reads hexadecimal.
    numbers = tf.cast(tf.strings.to_number(digits, tf.float64), tf.int32)
    names = tf.argmax(entities[:, None] == tf.constant(list(HTML_NAMED_ENTITIES)), axis=1)
    points = tf.where(numbered, numbers, tf.gather(list(HTML_NAMED_ENTITIES.values()), names))

    characters = tf.strings.unicode_encode(points[:, None], "UTF-8")
    decoded = tf.tensor_scatter_nd_update(pieces.values, places, characters)
    return tf.strings.reduce_join(pieces.with_values(decoded), axis=1)
