"""Checks that the messages which the troubleshooting page quotes are still in the package."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/how-to/troubleshooting.md"


def read_quotes():
    """Returns the lines of the page's text blocks, without the introduction's example output."""
    _, _, sections = PAGE.read_text(encoding="utf-8").partition("\n## ")
    blocks = re.findall(r"```text\n(.*?)```", sections, re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def list_strings(code):
    """Returns the code's string literals and the fixed parts of its f-strings, but no docstrings.

    The parser has already joined adjacent literals, also where some of them are f-strings.
    """
    nodes = list(ast.walk(ast.parse(code)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    return [
        node.value for node in constants if isinstance(node.value, str) and node not in docstrings
    ]


def find_missing_stretches(quote, strings):
    """Returns the fixed stretches of a quote that none of the strings holds.

    A stretch ends at `…`, and also with its sentence, since messages are often built from
    sentences. Its first letter may be capitalised when the message is printed.
    """
    message = re.sub(r"^(error|warning): ", "", quote)
    missing = []
    for stretch in re.split(r"…|(?<=\.) ", message):
        stretch = stretch.strip()
        uncapitalised = stretch[:1].lower() + stretch[1:]
        if not any(stretch in string or uncapitalised in string for string in strings):
            missing.append(stretch)
    return missing


@pytest.fixture(scope="module")
def package_strings():
    strings = []
    for path in (ROOT / "tfbert").rglob("*.py"):
        strings += list_strings(path.read_text(encoding="utf-8"))
    return strings


def test_every_quoted_message_is_in_the_package(package_strings):
    quotes = read_quotes()
    assert len(quotes) >= 35
    missing = {quote: find_missing_stretches(quote, package_strings) for quote in quotes}
    outdated = {quote: stretches for quote, stretches in missing.items() if stretches}
    assert outdated == {}, f"Update these quotes in {PAGE.name}"


def test_a_changed_quote_is_noticed():
    strings = list_strings(
        'def check(path, name):\n    """The table has no field."""\n'
        '    fail(f"{path} has no " f"column {name}. Check " "the header.")'
    )
    assert find_missing_stretches("error: … has no column …. Check the header.", strings) == []
    assert find_missing_stretches("error: … has no field …", strings) == ["has no field"]
