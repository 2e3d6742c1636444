import inspect
import re
import shlex
from pathlib import Path

import pytest

import tfbert
from docs import make_flags
from tfbert import cli

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "records/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]


def test_the_page_of_flags_is_that_of_the_settings():
    assert make_flags.PAGE.read_text() == make_flags.page(), "Run: python -m docs.make_flags"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], file


def test_every_command_in_the_docs_has_real_flags():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"^    (?:tfbert |python scripts/)(\w+)(?:\.py)?(.*)", text, re.MULTILINE)
    assert len(commands) > 40
    for verb, rest in commands:
        cli._parser().parse_args([verb, *shlex.split(rest.replace("SEED", "1"), comments=True)])


def test_every_public_function_and_estimator_shows_an_example():
    things = {name: getattr(tfbert, name) for name in tfbert.__all__}
    shown = {n: t.__doc__ for n, t in things.items() if inspect.isfunction(t) or n[:4] == "Bert"}
    assert len(shown) >= 15
    assert [name for name, text in shown.items() if f"{name}(" not in text] == []
