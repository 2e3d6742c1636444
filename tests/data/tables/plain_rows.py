"""Rows with awkward cells, and a way to read them back as they are."""

from pathlib import Path

from tfbert.data.tables import read_table
from tfbert.settings.table import build_table_options

HEADER = ["text", "label"]
ROWS = [["NA", "1"], ['a "fine", warm; tea', "2"], ["two\nlines", "1"], ["null", "2"], ["é", "1"]]


def read(path, **options):
    table = read_table(Path(path), HEADER, build_table_options(options))
    return list(map(list, zip(table.column("text"), table.column("label"), strict=True)))
