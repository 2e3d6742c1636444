"""Which texts a model has seen, in its own run and in those that it descends from."""

from pathlib import Path

from pyarrow import ArrowException

from tfbert.data.records.finding import find_records_of_run
from tfbert.data.seen import SeenTexts, merge_seen, read_seen, remember_stored_texts
from tfbert.io.remote import localize_stored_path
from tfbert.models.model import Model
from tfbert.models.run.description import Run, find_run
from tfbert.models.run.files import SEEN_FILE
from tfbert.models.run.settings import get_run_settings
from tfbert.pretrained.named_models import is_size
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import redact_urls
from tfbert.runtime.export_names import EXPORT_FILE


def find_seen_texts(model: Model) -> SeenTexts:
    """Returns the hashes of the texts that a model has seen.

    An export and a fine-tuned hub model keep no hashes, so the result names them as unknown.
    """
    if model.run:
        return find_seen_texts_of_run(model.run)
    is_trained = bool(model.tasks) or (model.folder / EXPORT_FILE).is_file()
    return SeenTexts(unknown=(model.display_name,)) if is_trained else SeenTexts()


def find_seen_texts_of_run(run: Run, visited: frozenset[Path] = frozenset()) -> SeenTexts:
    """Returns the hashes that a run stores. For an older run, its records and ancestors tell."""
    if (run.folder / SEEN_FILE).is_file():
        return read_seen(run.folder / SEEN_FILE)
    folder = run.folder.resolve()
    if folder in visited:  # a run that overwrote its own ancestor
        return SeenTexts()
    return merge_seen(_hash_own_records(run) + _ask_ancestors(run, visited | {folder}))


def _hash_own_records(run: Run) -> list[SeenTexts]:
    if not run.tasks:  # pretraining reads no labels, so its texts leak none
        return []
    unknown = SeenTexts(unknown=(run.name,))
    path = find_records_of_run(run.settings, run.fingerprints)
    if not path:
        return [unknown]
    seen: list[SeenTexts] = []
    try:
        for task in run.tasks:
            for split in SPLITS:
                seen += remember_stored_texts(path, task, split)
    except (ArrowException, OSError):
        return [unknown]
    if run.settings.get("unlabelled_data"):
        seen.append(unknown)
    return seen


def _ask_ancestors(run: Run, visited: frozenset[Path]) -> list[SeenTexts]:
    names = list(run.teachers)
    first_model = get_run_settings(run).model
    if first_model:
        names.insert(0, first_model)
    seen = []
    for name in names:
        place = localize_stored_path(name)
        ancestor = find_run(place)
        if ancestor:
            seen.append(find_seen_texts_of_run(ancestor, visited))
            continue
        is_pretrained = is_size(name) or run.model_commit or Path(place).exists()
        if name in run.teachers or not is_pretrained:
            seen.append(SeenTexts(unknown=(redact_urls(name),)))
    return seen
