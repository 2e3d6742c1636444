"""A table's rows, as make_records would take them."""

import tfbert
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.gather import gather_rows
from tfbert.data.tasks.dataset import choose_dataset


def gathered(data, **flags):
    settings = tfbert.MakeRecordsSettings(data=data, **flags)
    return gather_rows(choose_dataset(settings).sources, settings, SeenTexts())[0]


def texts(rows):
    return [row for _, columns in rows.chunks() for row in zip(*columns, strict=True)]
