import html
import inspect
import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import tfbert
from docs import make_flags
from tests import toys
from tests.toy_runs import NAMES, make_run
from tfbert.cli.parser import parse_arguments

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "records/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


def test_the_page_of_flags_is_that_of_the_settings():
    expected = make_flags.build_page()
    assert make_flags.PAGE.read_text() == expected, "Run: python -m docs.make_flags"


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
    blocks = "\n".join(re.findall(r"^ *```sh\n(.*?)```", text, re.MULTILINE | re.DOTALL))
    commands = re.findall(r"^ *(?:tfbert |python scripts/)(\w+)(?:\.py)?([^>|&\n]*)", blocks, re.M)
    assert len(commands) > 40
    for command, rest in commands:
        parse_arguments([command, *shlex.split(rest.replace("SEED", "1"), comments=True)])


def examples(page):
    """Its Python, but for what needs another library, or has its own test in test_keras.py."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    skipped = "from transformers|from pyspark|import mlflow|keras.Model"
    return [block for block in blocks if not re.search(skipped, block)]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_python_examples_run(page, toy_model, monkeypatch):
    """With toys for the models, and with the files and names that the page takes for granted."""
    texts, labels = zip(*toys.reviews(40), strict=True)
    pd.DataFrame({"body": texts, "stars": labels}).to_csv("reviews.csv")
    run, code = make_run("runs/reviews-tiny"), "\n".join(examples(page))
    make_run("runs/names", tasks=(NAMES,))
    for folder in set(re.findall(r'"out/(\w+)"', code)):
        format = "onnx" if folder == "model" else folder
        tfbert.export(tfbert.ExportSettings(run=run, format=format, output_dir=f"out/{folder}"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = re.sub('"(tiny|sentence-transformers/.*?)"', repr(str(toy_model)), code)
    exec(code, {"texts": texts, "tfbert": tfbert})


def test_the_notebook_runs_from_its_table_to_the_export(toy_model, monkeypatch):
    """With a toy model, and a mock of IPython's display."""
    displayed = []
    display = SimpleNamespace(display_html=lambda page, raw: displayed.append(page))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Another page's example may have imported the code of another export.
    for module in [name for name in sys.modules if re.match(r"predict$|tfbert_serving", name)]:
        monkeypatch.delitem(sys.modules, module)

    cells = json.loads((ROOT / "docs/tutorials/notebook.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = code.replace('model="tiny"', f"model={str(toy_model)!r}, num_train_steps=0")
    statements, _, last_line = code.rpartition("\n")
    names = {}
    exec(statements, names)
    predictions = eval(last_line, names)

    [frame] = displayed
    assert (names["run"] / "report.html").read_text(encoding="utf-8") in html.unescape(frame)
    classes = set(names["table"]["sentiment"])
    assert [set(each["probabilities"]) for each in predictions] == [classes, classes]


def test_every_name_that_the_docs_show_is_public():
    shown = set(re.findall(r"tfbert\.(\w+)\(", "".join(page.read_text() for page in PAGES)))
    assert "load_run" in shown
    assert shown <= set(tfbert.__all__)


def test_every_public_function_and_estimator_shows_an_example():
    things = {name: getattr(tfbert, name) for name in tfbert.__all__}
    shown = {n: t.__doc__ for n, t in things.items() if inspect.isfunction(t) or n[:4] == "Bert"}
    assert len(shown) >= 15
    assert [name for name, text in shown.items() if f"{name}(" not in text] == []


def test_the_api_reference_has_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text()
    documented = re.findall(r":: tfbert\.(\w+)", page) + re.findall(r"`(\w+Settings)`", page)
    assert sorted(documented) == sorted(tfbert.__all__)


def test_every_path_in_the_architecture_page_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([a-z_/]+(?:/|\.py))`", page)
    assert len(paths) > 100
    folders = [ROOT, *ROOT.glob("tfbert/**/")]  # a path may be relative to the one before it
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []
