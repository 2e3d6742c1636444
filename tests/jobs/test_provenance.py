"""What runs and exports record of the software, the data and the command that made them."""

import hashlib
import json
import platform
import shlex
import shutil
from pathlib import Path

import fsspec
import keras
import pandas as pd
import pytest

import tfbert
from tests.outputs import metrics
from tests.toy_runs import make_run
from tfbert.exports.provenance import read_export_provenance
from tfbert.jobs.export import export_model
from tfbert.models.load import open_model
from tfbert.models.run.description import read_run
from tfbert.training.provenance import describe_provenance

RELEASED = Path(__file__).parents[1] / "released"
QUICK = {"num_train_steps": 0, "max_seq_length": 16, "baselines": False}


def read_json(folder, name="run.json"):
    return json.loads(Path(folder, name).read_text())


def list_data(entries):
    return [(entry["role"], entry["task"], entry["name"], entry["sha256"]) for entry in entries]


def name_and_checksum(path):
    return path.name, hashlib.sha256(path.read_bytes()).hexdigest()


def assert_command_repeats(run, command):
    program, *arguments = shlex.split(read_json(run)["provenance"]["command"])
    assert program == "tfbert"
    command(*arguments, "--output_dir=again")
    assert Path("again/model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()
    assert read_json("again")["id"] == read_json(run)["id"]
    assert read_json("again")["provenance"] == read_json(run)["provenance"]


@pytest.fixture(scope="module")
def student(toy_run, toy_model, toy_table, tmp_path_factory):
    """A run whose model, teacher and tables were all given by absolute paths."""
    folder = tmp_path_factory.mktemp("student")
    (folder / "more texts.txt").write_text("great tea\nstale jam\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return tfbert.distill(
            teacher=toy_run,
            model=toy_model,
            data=toy_table,
            unlabelled_data=folder / "more texts.txt",
            teacher_texts=64,
            num_train_steps=1,
            baselines=False,
            output_dir=folder / "run",
        )


def test_a_student_records_its_versions_and_its_data(student, toy_table):
    stored = read_json(student)
    assert stored["tfbert_version"] == tfbert.__version__
    assert stored["provenance"]["versions"]["python"] == platform.python_version()
    assert stored["provenance"]["versions"]["keras"] == keras.__version__
    assert list_data(stored["provenance"]["data"]) == [
        ("train", "label", *name_and_checksum(toy_table)),
        ("unlabelled", None, *name_and_checksum(student.parent / "more texts.txt")),
    ]
    page = (student / "report.html").read_text()
    assert stored["id"] in page
    assert "tfbert distill --baselines=False" in page


def test_the_command_repeats_a_run_on_a_url(toy_model, toy_table, command):
    url = "memory://provenance/my reviews.csv"
    fsspec.filesystem("memory").pipe(url, toy_table.read_bytes())
    run = tfbert.finetune(model=toy_model, data=url, text=["text"], random_seed=3, **QUICK)
    [entry] = read_json(run)["provenance"]["data"]
    assert (entry["name"], entry["sha256"]) == ("my reviews.csv", name_and_checksum(toy_table)[1])
    assert_command_repeats(run, command)
    fsspec.filesystem("memory").rm(url)


def test_the_command_repeats_a_run_on_a_dataframe(toy_model, toy_table, command):
    table = pd.read_csv(toy_table).rename(columns={"text": "body"})
    run = tfbert.finetune(model=toy_model, data=table, text="body", **QUICK)
    assert read_json(run)["provenance"]["data"][0]["name"] == "DataFrame"
    assert_command_repeats(run, command)


def test_the_command_has_no_password_and_keeps_awkward_values():
    settings = tfbert.FinetuneSettings(
        model="tiny",
        data="https://ann:secret@example.com/a.csv?token=secret",
        missing_label=("-", "n/a"),
        output_dir="run",
        overwrite=True,
    )
    assert describe_provenance("finetune", settings, records=Path("records"), data=()).command == (
        "tfbert finetune --data=https://example.com/a.csv "
        "--missing_label=- --missing_label=n/a --model=tiny"
    )


def test_a_run_on_earlier_records_names_the_files_of_their_tasks(pretraining_records, toy_model):
    run = tfbert.pretrain(model=toy_model, records=pretraining_records, num_train_steps=1)
    folder = pretraining_records.parent
    assert list_data(read_json(run)["provenance"]["data"]) == [
        ("task file", None, *name_and_checksum(folder / "tasks.toml")),
        ("train", "tea", *name_and_checksum(folder / "tea.csv")),
        ("train", "same", *name_and_checksum(folder / "pairs.csv")),
        ("train", "score", *name_and_checksum(folder / "train.csv")),
        ("dev", "score", *name_and_checksum(folder / "dev.csv")),
    ]


def test_a_run_that_reuses_older_records_has_its_own_table_s_checksum(toy_model, toy_table):
    records = tfbert.make_records(model=toy_model, data=toy_table, max_seq_length=16)
    manifest = read_json(records, "manifest.json") | {"format_version": 3}
    del manifest["data"]
    (records / "manifest.json").write_text(json.dumps(manifest))

    stored = read_json(tfbert.finetune(model=toy_model, data=toy_table, **QUICK))
    assert stored["settings"]["records"] == str(records)
    assert list_data(stored["provenance"]["data"]) == [
        ("train", "label", *name_and_checksum(toy_table))
    ]


@pytest.mark.parametrize("export_format", ["onnx", "savedmodel", "huggingface", "kerashub"])
def test_an_export_names_its_run_and_no_local_path(student, export_format, tmp_path):
    folder = tfbert.export(run=student, format=export_format, output_dir=tmp_path / "out")
    stored = read_json(folder, "export.json")
    run = read_json(student)
    assert stored["tfbert_version"] == tfbert.__version__
    assert stored["run"] == {
        "id": run["id"],
        "tfbert_version": tfbert.__version__,
        "scores": metrics(student),
        "data": run["provenance"]["data"],
    }
    assert read_export_provenance(folder).id == stored["id"] != run["id"]

    # Every fixture's folder lies in the session's temporary one.
    local_names = [tmp_path.parent.name, str(Path(tfbert.__file__).parent)]
    for path in filter(Path.is_file, folder.rglob("*")):
        contents = path.read_bytes()
        assert [name for name in local_names if name.encode() in contents] == [], path


def test_an_export_s_id_follows_from_its_contents():
    def export_id(run, **flags):
        return read_json(tfbert.export(run=run, format="onnx", **flags), "export.json")["id"]

    run = make_run()
    first = export_id(run)
    assert export_id(shutil.copytree(run, "moved")) == first
    assert export_id(run, encoder_only=True) != first
    assert export_id(make_run("other", scale=0.3)) != first


def test_a_model_without_its_run_folder_exports_with_what_is_known():
    run = make_run()
    run_id = read_json(run)["id"]
    model = open_model(run).load()
    shutil.rmtree(run)
    folder = export_model(model, tfbert.ExportSettings(run="run", format="onnx"))
    exported_run = read_export_provenance(folder).run
    assert (exported_run.id, exported_run.scores) == (run_id, None)


def test_a_pretrained_model_s_export_has_no_run(toy_model):
    folder = tfbert.export(run=toy_model, format="onnx", encoder_only=True)
    assert read_json(folder, "export.json")["run"] is None
    assert toy_model.parent.name not in (folder / "export.json").read_text()


def test_the_runs_and_exports_of_earlier_releases_have_ids():
    run = RELEASED / "v1/run"
    exported_run = read_export_provenance(tfbert.export(run=run, format="onnx")).run
    assert exported_run.id == read_run(run).id
    assert len(exported_run.id) == 16
    assert (exported_run.tfbert_version, exported_run.data) == (None, ())
    assert exported_run.scores == metrics(run)

    exports = [read_export_provenance(path.parent) for path in RELEASED.glob("v3/*/export.json")]
    assert len({export.id for export in exports}) == len(exports) > 5
    assert {export.tfbert_version for export in exports} == {None}
    assert read_export_provenance(RELEASED / "v1/huggingface").run is None
