"""Finds the plain text files that --data names for pretraining."""

from pathlib import Path

from tfbert.data.pretraining import wikiextractor
from tfbert.data.tables.file_names import has_table_name
from tfbert.data.tables.parts.finding import find_parts, names_parts
from tfbert.data.tables.source import Source
from tfbert.io.console import warn
from tfbert.io.files import find_input_files
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.settings.make_records import MakeRecordsSettings


def find_text_files(settings: MakeRecordsSettings) -> list[Path]:
    """Returns the files that --data names, or none if the settings mean a table."""
    names_columns = any([settings.dataset, settings.text, settings.label, settings.columns])
    if not settings.pretraining or not isinstance(settings.data, str | Path) or names_columns:
        return []
    data = Path(settings.data)
    if _is_table(data):
        return []
    if data.is_dir():
        files = _find_in_folder(data, settings.encoding)
    else:
        files = find_input_files(data, "--data")
    tables = [path for path in files if has_table_name(path)]
    if tables:
        raise TfbertError(
            f"{tables[0]} is a table. Give --data one table, or only text, as in 'DIR/*.txt'."
        )
    return files


def _is_table(data: Path) -> bool:
    """Tells whether a file, or each part of a folder or a pattern, is named like a table."""
    if not names_parts(data):
        return data.is_file() and has_table_name(data)
    files = find_parts(data)
    has_text_beside = any(Source(file).suffix == ".txt" for file in files.others)
    return bool(files.parts) and all(map(has_table_name, files.parts)) and not has_text_beside


def _find_in_folder(folder: Path, encoding: str) -> list[Path]:
    """Returns a folder's own files and WikiExtractor's, or none if it holds class folders."""
    entries = sorted(folder.glob("[!.]*"))
    wiki_files = wikiextractor.find_files(folder, encoding)
    files = [entry for entry in entries if entry.is_file()] + wiki_files
    if not files and any(folder.glob("[!.]*/[!.]*")):
        return []
    if not files:
        raise TfbertError(f"{folder} holds no files. Give --data a folder of text files.")

    read_folders = {parent for path in wiki_files for parent in path.parents}
    read = read_folders.union(files)
    for inner in sorted(read_folders):
        if folder in inner.parents:
            entries += sorted(inner.glob("[!.]*"))
    unread = [entry for entry in entries if entry not in read]
    for noun, is_one in (("folder", Path.is_dir), ("file", Path.is_file)):
        names = [entry.relative_to(folder) for entry in unread if is_one(entry)]
        if names:
            warn(
                f"{folder}: left out {counted(len(names), noun)} in it ({listing(names, 4)}). "
                "To read more, give --data a pattern such as 'DIR/*/*.txt'."
            )
    return files
