"""The code that `export` prints for a SavedModel, with a list of its signatures."""

import textwrap

from tfbert.exports.savedmodel.inputs import DEFAULT_NAMES, name_task_signatures
from tfbert.exports.savedmodel.signatures import EMBEDDING_COLUMNS
from tfbert.exports.savedmodel.tracing import Signature, get_input_names
from tfbert.io.console import format_table
from tfbert.models.model import Model


def make_example_code(model: Model, signatures: dict[str, Signature]) -> str:
    """Returns code that loads the export and calls its first signature. A comment lists all."""
    name, signature = next(iter(signatures.items()))
    input_names = get_input_names(signature)
    arguments = ", ".join(f'{input_name}=tf.constant(["A text."])' for input_name in input_names)
    table = textwrap.indent(_tabulate_signatures(model, signatures), "# ")
    return f"""\
import tensorflow as tf
import tensorflow_text  # registers the tokenizer's ops
model = tf.saved_model.load(folder)
model.signatures["{name}"]({arguments})
# The signatures, and their inputs:
{table}"""


def _tabulate_signatures(model: Model, signatures: dict[str, Signature]) -> str:
    """Returns a line for each signature, with all the names that it has, and its inputs."""
    features_by_name = {name_task_signatures(task.name).examples: task.text for task in model.tasks}
    default_columns = model.tasks[0].text if model.tasks else EMBEDDING_COLUMNS
    features_by_name[DEFAULT_NAMES.examples] = default_columns

    names_by_signature: dict[Signature, list[str]] = {}
    for name, signature in signatures.items():
        names_by_signature.setdefault(signature, []).append(name)

    rows = []
    for signature, names in names_by_signature.items():
        inputs = ", ".join(get_input_names(signature))
        # A task's own name comes after any default name.
        features = features_by_name.get(names[-1])
        if features:
            inputs += f": serialized tf.Examples with {', '.join(map(repr, features))}"
        rows.append([", ".join(names), inputs])
    return format_table(rows)
