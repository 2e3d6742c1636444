"""Sphinx's settings for the manual's site: make docs

The pages are plain Markdown, so that they also read well in the repository. The README is the
site's first page, and its tables of pages become the sidebar.
"""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # or else importing the API prints a notice

import tfbert  # noqa: E402

project = "tfbert"
release = tfbert.__version__
root_doc = "README"
include_patterns = ["*.md", "records/README.md", "docs/*.md", "docs/**/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
myst_enable_extensions = ["html_image"]
highlight_language = "text"
smartquotes = False  # or else the two hyphens of a flag would become a dash

default_role = "code"  # for the backticks in docstrings
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"tfbert {release}"
html_show_copyright = False
html_copy_source = False
templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}


def add_sidebar(app, page, source):
    """Appends to the README a hidden table of contents for each group of pages that it lists.

    A page that the README does not list is then in no table of contents, which fails the build.
    """
    if page != root_doc:
        return
    _, _, listing = source[0].partition("\n## Documentation\n")
    for group in listing.split("\n### ")[1:]:
        caption, _, table = group.partition("\n")
        links = re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", table, re.MULTILINE)
        entries = [f"{title} <{target}>" for title, target in links]
        lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def setup(app):
    """Registers the hooks. Sphinx calls this."""
    app.connect("source-read", add_sidebar)
