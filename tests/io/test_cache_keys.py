"""Stored work is found under the names that release 3 gave it. Its code made every digest here."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

import tfbert
from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.records.opening import open_record_set
from tfbert.distillation.labelling import open_label_streams
from tfbert.distillation.teacher import Teacher
from tfbert.grids.grid_file import read_grid
from tfbert.grids.plan import plan_grid
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.vector_cache import VectorCache
from tfbert.io import cache_keys
from tfbert.io.cache_keys import select_trained_task_fields, spell_cache_key
from tfbert.models.engines import EngineUse
from tfbert.models.load import open_model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.runtime.task import Task

RELEASED = Path(__file__).parents[1] / "released/v3"


def test_literals_are_spelled_as_python_writes_them():
    value = {"a": [1, 2.0, None], "b": (True,), "c": ("it's", np.float64(0.5))}
    assert spell_cache_key(value) == "{'a': [1, 2.0, None], 'b': (True,), 'c': (\"it's\", 0.5)}"


def test_a_value_without_a_fixed_spelling_is_refused():
    with pytest.raises(TypeError, match="set has no fixed spelling"):
        spell_cache_key([{"a", "b"}])


def test_a_later_field_joins_a_key_only_where_it_is_not_the_default(monkeypatch):
    @dataclass(frozen=True)
    class LaterTask(Task):
        added: int = 0
        listed: list[int] = field(default_factory=list)

    monkeypatch.setitem(cache_keys._SPELLINGS, LaterTask, cache_keys._SPELLINGS[Task])
    old_key = spell_cache_key(Task("t"))
    assert spell_cache_key(LaterTask("t")) == old_key
    assert spell_cache_key(LaterTask("t", added=1)) == old_key[:-1] + ", added=1)"
    old_fields = select_trained_task_fields(Task("t"))
    assert select_trained_task_fields(LaterTask("t")) == old_fields
    assert select_trained_task_fields(LaterTask("t", listed=[1])) == old_fields | {"listed": [1]}


@pytest.mark.parametrize(
    ("name", "precision", "records", "folders"),
    [
        ("multilabel-run", "float32", "multilabel-records", ["label-v1-cc194cb907c27fbc"]),
        ("early-onnx", "auto", "early-records", ["label-v1-ec41fb21ac8535d9"]),
        ("span-run", "float32", "span-records", ["label-v1-85a52c203521ba3d"]),
        (
            "run",
            "float32",
            "records",
            ["tea-v1-6089c6088e671aa1", "same-v1-526f735e07f27a29", "score-v1-73a1717339705b70"],
        ),
    ],
)
def test_a_teacher_s_labels_keep_their_folders(name, precision, records, folders):
    teacher = Teacher(RELEASED / name, precision=precision, xla=False, gives_vectors=False)
    record_set = open_record_set(RELEASED / records, teacher.model.vocabulary, "finetuning", "")
    seen_texts = find_seen_texts(teacher.model)
    record_set = remove_leaked_rows(record_set, seen_texts, keeps_duplicates=False)
    streams = open_label_streams(tfbert.DistillSettings(teacher=name), [teacher], record_set)
    assert [stream.folder.name for stream in streams] == folders


def test_an_encoder_s_vectors_keep_their_folder():
    model = open_model(RELEASED / "model").load()
    model = replace(model, config=replace(model.config, pooling="mean"))
    cache = VectorCache(FrozenEncoder(model, EngineUse.CPU), "none")
    assert cache.folder == Path("records/vectors/v1-893065da998b3f00")


@pytest.fixture
def plan_jobs():
    """Returns the jobs of a grid's file, which has a table and two models beside it."""
    for name in ("model", "run"):
        shutil.copytree(RELEASED / name, name)
    rows = [f"tea number {n},{'ab'[n % 2]},2020-01-{n % 28 + 1:02}\n" for n in range(60)]
    Path("t.csv").write_text("text,label,day\n" + "".join(rows))

    def plan(text):
        Path("g.toml").write_text(text)
        cells = read_grid(tfbert.GridSettings(file="g.toml")).cells
        return plan_grid(cells, seeds=1, root=Path("g")).list_jobs()

    return plan


def test_a_grid_keeps_its_folders_and_what_its_runs_were_made_from(plan_jobs):
    jobs = plan_jobs("""
        base = {data = 't.csv', model = 'model', max_seq_length = 16}
        pretraining.p = {dupe_factor = 1}
        axes = {pretraining = ['none', 'p']}
    """)
    assert [job.folder.as_posix() for job in jobs] == [
        "records/2d4026464ec7",
        "records/f4f4d394fac5",
        "pretrained/1bc7313ab883",
        "runs/pretraining=none/seed-12345",
        "runs/p/seed-12345",
    ]
    assert jobs[3].depends_on == {
        "recipe": "fitted",
        "ngrams": True,
        "max_seq_length": 16,
        "truncation": "head+tail",
        "model": "model",
        "tasks": "a1b520bdb52b",
        "data": "ef4a42af6995",
        "vocabulary": "77f72c432bc0",
        "model files": "df733cbbb33d",
    }


def test_a_grid_on_a_task_file_keeps_the_folders_of_its_records(plan_jobs):
    Path("t.toml").write_text("""
        [tasks.x]
        train = 't.csv'
        encoding = 'latin-1'
        missing_label = ['?']
        classes = ['a', 'b']
        weight = 2
        [tasks.y]
        train = 't.csv'
        kind = 'multilabel'
        label_separator = ';'
    """)
    jobs = plan_jobs("""
        base = {dataset = 't.toml', max_seq_length = 16}
        axes = {model = ['model', 'run']}
    """)
    assert [job.folder.name for job in jobs[:2]] == ["58090c5e3dde", "d6d0a01e5d9f"]
