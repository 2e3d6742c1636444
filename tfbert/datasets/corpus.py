"""Text files in Google's format: a sentence a line, and a blank line between documents."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfbert.console import counted, warn
from tfbert.errors import TfbertError, listing
from tfbert.files import matching
from tfbert.settings.records import MakeRecordsSettings
from tfbert.tables.reading import has_table_name
from tfbert.tables.source import Source


def find_text_files(settings: MakeRecordsSettings) -> list[Path]:
    """The files that --data names, or none if the settings mean a table."""
    names_columns = settings.dataset or settings.text or settings.label or settings.columns
    if not settings.pretraining or not isinstance(settings.data, str | Path) or names_columns:
        return []
    data = Path(settings.data)
    if data.is_file() and has_table_name(data):
        return []
    if data.is_dir():
        files = sorted(filter(Path.is_file, data.glob("[!.]*")))
        if not files and any(data.glob("[!.]*/[!.]*")):  # a folder for each class
            return []
        if not files:
            raise TfbertError(f"{data} holds no files. Give --data a folder of text files.")
        if inner := [each.name for each in sorted(data.glob("[!.]*")) if each.is_dir()]:
            warn(
                f"{data}: left out {counted(len(inner), 'folder')} in it ({listing(inner, 4)}). "
                "For their files, give --data a pattern such as 'DIR/*/*.txt'."
            )
    else:
        files = matching(data, "--data")
    if tables := [path for path in files if has_table_name(path)]:
        raise TfbertError(
            f"{tables[0]} is a table. Give --data one table, or only text, as in 'DIR/*.txt'."
        )
    return files


def read_sentences(files: Sequence[Path], encoding: str) -> Iterator[tuple[int, str]]:
    """Each sentence, with a number for its document. A file's end is a document's too."""
    document = 0
    for path in files:
        for line in Source(path).lines(encoding):
            if sentence := line.strip():
                yield document, sentence
            else:
                document += 1
        document += 1
