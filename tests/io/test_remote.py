"""URLs, on fsspec's file system in memory, and on an S3 server that the tests start."""

import json
import os
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

import tfbert
from tests import processes, toys
from tests.outputs import weights
from tests.toy_runs import SHORT, make_run
from tfbert.io.console import URL_COPIES_PREFIX

QUICK = ("--num_train_steps=6", "--save_checkpoints_steps=2", "--baselines=false")
MEMORY = fsspec.filesystem("memory")


@pytest.fixture(autouse=True)
def _no_copy_stays(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setitem(sys.modules, "gcsfs", None)  # so no test can reach Google's servers
    yield scratch


@pytest.fixture
def bucket(_no_copy_stays):
    yield f"memory://{uuid.uuid4().hex}"
    assert list(_no_copy_stays.glob(f"{URL_COPIES_PREFIX}*")) == []
    assert list(Path().glob("*:")) == []


@pytest.fixture
def s3(monkeypatch):
    """With credentials and an address of its own, the driver looks for no others."""
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": address}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    monkeypatch.setenv("FSSPEC_S3", json.dumps(options))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (system := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
    yield system
    for name in system.ls(""):  # the servers of one process share their buckets
        system.rm(name, recursive=True)
    server.stop()


def put(path, url):
    fsspec.url_to_fs(url)[0].put(str(path), url, recursive=Path(path).is_dir())
    return url


def test_a_new_machine_resumes_a_killed_run_from_s3(s3, command, refused, toy_model, toy_table):
    data, model = put(toy_table, "s3://bucket/reviews.csv"), put(toy_model, "s3://bucket/toy")
    s3.pipe_file("bucket/toy/", b"")  # as a web console marks a folder
    flags = "finetune", "--data", data, "--model", model, "--max_seq_length=16", *QUICK
    Path("lost").mkdir()
    # fsspec reads FSSPEC_S3 when it is imported, which the fork server may have done earlier.
    prelude = f"import fsspec; fsspec.config.conf['s3'] = {fsspec.config.conf['s3']!r}\n"
    prelude += "signal_at_step('SIGKILL', 4)"
    killed = processes.start(*flags, "--output_dir=s3://bucket/run", prelude=prelude, cwd="lost")
    processes.finish(killed, -9)
    printed = command(*flags, "--output_dir=s3://bucket/run")
    assert "Resuming from step 2" in printed
    assert "Report: s3://bucket/run/report.html" in printed

    command(*flags, "--output_dir=unbroken")
    s3.get("bucket/run", "fetched", recursive=True)
    np.testing.assert_equal(weights("fetched"), weights("unbroken"))
    assert sorted(os.listdir("fetched")) == sorted(os.listdir("unbroken"))
    assert "s3://bucket/run is up to date" in command(*flags, "--output_dir=s3://bucket/run")
    assert "s3://bucket/run holds an earlier result" in refused(
        *flags, "--random_seed=1", "--output_dir=s3://bucket/run"
    )
    assert "Could not write to s3://bukcet/run" in refused(*flags, "--output_dir=s3://bukcet/run")
    assert s3.ls("") == ["bucket"]


def test_every_job_reads_and_writes_urls(bucket, command, toy_model, toy_table):
    data, model = put(toy_table, f"{bucket}/in/reviews.csv"), put(toy_model, f"{bucket}/toy")
    MEMORY.pipe(f"{bucket}/in/tasks.toml", b'[tasks.tea]\ntrain = "reviews.csv"\n')
    making = {"dataset": f"{bucket}/in/tasks.toml", "model": model, "max_seq_length": 16}
    # A Path keeps only one of the two slashes.
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(**making, output_dir=Path(bucket, "r"))
    )
    assert records == f"{bucket}/r"
    run, student, onnx = (f"{bucket}/{name}" for name in ("run", "student", "onnx"))
    printed = command(
        "finetune", "--model", model, "--records", records, *QUICK, "--output_dir", run
    )
    printed += command("report", "--run", run, "--overwrite")
    teaching = "--teacher", run, "--model", model, "--teacher_texts=400"
    printed += command("distill", *teaching, *QUICK, "--output_dir", student)
    assert f"Using {records}, the teacher's own records." in printed
    printed += command("export", "--run", student, "--format=onnx", "--output_dir", onnx)
    for verb, name in (("predict", "out.csv"), ("evaluate", "scores.json")):
        printed += command(verb, "--run", onnx, "--data", data, f"--output_file={bucket}/{name}")

    found = pd.read_csv(f"{bucket}/out.csv")
    assert list(found["prediction"]) == list(tfbert.load_run(onnx).predict(found)["prediction"])
    scores = json.loads(MEMORY.cat(f"{bucket}/scores.json"))
    assert scores["overall"] == pytest.approx(np.mean(found["prediction"] == found["label"]))
    assert MEMORY.exists(f"{onnx}/model.onnx")
    assert URL_COPIES_PREFIX not in printed
    assert [
        name for name in MEMORY.find(bucket) if URL_COPIES_PREFIX.encode() in MEMORY.cat(name)
    ] == []
    assert (
        tfbert.load_encoder(run)(tfbert.load_tokenizer(run)(SHORT))["pooled_output"].shape[0] == 5
    )


@pytest.mark.usefixtures("grid_in_this_process")
def test_a_grid_carries_on_in_a_bucket(bucket, command, toy_model, toy_table):
    put(toy_table, f"{bucket}/reviews.csv"), put(toy_model, f"{bucket}/toy")
    base = 'data = "reviews.csv"\nmodel = "toy"\nnum_train_steps = 2\nbaselines = false\n'
    MEMORY.pipe(f"{bucket}/grid.toml", f"[base]\n{base}".encode())
    words = "grid", f"{bucket}/grid.toml", "--seeds=1", f"--output_dir={bucket}/grid"
    command(*words)
    assert tfbert.load_run(f"{bucket}/grid/best").tasks == ("label",)
    assert f"{bucket}/grid has 2 already" in command(*words, "--dry_run")


def test_patterns_and_a_checkpoint_s_prefix_fetch_what_they_name(bucket, monkeypatch):
    from tfbert.io.remote import local_copies, localize_input, localize_model

    names = "a.txt b.txt c.csv m.ckpt.index m.ckpt.data-0-of-1 n.ckpt.index vocab.txt"
    MEMORY.pipe({f"{bucket}/d/{name}": name.encode() for name in names.split()})
    with local_copies():
        pattern, other = localize_input(f"{bucket}/*/[ab].txt,{bucket}/d/c.csv").split(",")
        assert Path(pattern).parts[-2:] == ("*", "[ab].txt")
        assert sorted(os.listdir(Path(other).parent)) == ["a.txt", "b.txt", "c.csv"]
    with local_copies():
        found = sorted(os.listdir(Path(localize_model(f"{bucket}/d/m.ckpt")).parent))
        assert found == ["m.ckpt.data-0-of-1", "m.ckpt.index", "vocab.txt"]


def test_nothing_in_a_bucket_is_replaced_unasked(bucket, command, refused, toy_table):
    words = "export", "--run", make_run(), "--format=onnx", f"--output_dir={bucket}/out"
    command(*words)
    MEMORY.pipe({f"{bucket}/out/notes.txt": b"mine", f"{bucket}/out.csv": b"mine"})
    assert "holds an earlier result" in refused(*words, "--encoder_only")
    command(*words, "--format=huggingface", "--overwrite")
    assert not MEMORY.exists(f"{bucket}/out/model.onnx")
    assert "did not write" in refused(*words, f"--output_dir={bucket}", "--overwrite")
    predicting = "predict", "--run=run", "--data", toy_table
    assert f"{bucket}/out.csv exists" in refused(*predicting, f"--output_file={bucket}/out.csv")
    assert "is a folder" in refused(*predicting, f"--output_file={bucket}/out", "--overwrite")
    assert set(MEMORY.cat([f"{bucket}/out/notes.txt", f"{bucket}/out.csv"]).values()) == {b"mine"}


def test_a_result_that_cannot_be_sent_is_kept_and_its_part_is_refused(
    bucket, command, refused, monkeypatch
):
    def put_file(self, source, target):
        if target.endswith("model.onnx"):
            raise PermissionError("the token has expired")
        real(self, source, target)

    words = "export", "--run", make_run(), "--format=onnx", f"--output_dir={bucket}/out"
    with monkeypatch.context() as patch:
        real = MemoryFileSystem.put_file
        patch.setattr(MemoryFileSystem, "put_file", put_file)
        assert "has expired" in (message := refused(*words))
    assert message.endswith("kept in unsent/out.")
    assert len(tfbert.load_run("unsent/out").predict(SHORT)) == len(SHORT)
    with pytest.raises(tfbert.TfbertError, match=f"{bucket}/out is incomplete"):
        tfbert.load_run(f"{bucket}/out")
    command(*words, "--overwrite")
    assert tfbert.load_run(f"{bucket}/out").tasks == ("tea",)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("gs://bucket/a.csv", "Install it with: pip install gcsfs"),
        ("gss://bucket/a.csv", "a kind that fsspec does not know"),
        ("memory://bucket/absent.csv", "memory://bucket/absent.csv does not exist"),
    ],
)
def test_a_url_that_cannot_be_read_is_named(refused, url, message):
    assert message in refused("make_records", "--data", url)


def test_a_file_url_is_a_local_path(command, toy_model, toy_table):
    flags = "--model", toy_model.as_uri(), "--data", toy_table.as_uri(), "--max_seq_length=16"
    command("make_records", *flags, "--output_dir", Path("out").absolute().as_uri())
    assert os.listdir() == ["out"]
    assert Path("out/manifest.json").is_file()


def test_a_file_url_is_decoded(command, toy_table):
    Path("my files").mkdir()
    make_run("my files/run")
    run, out = (Path("my files", name).absolute().as_uri() for name in ("run", "out.csv"))
    assert "%20" in out
    command("predict", "--run", run, "--data", toy_table, "--output_file", out)
    assert os.listdir() == ["my files"]
    assert sorted(os.listdir("my files")) == [".out.csv.tfbert-receipt.json", "out.csv", "run"]


def test_the_write_probe_touches_no_file_and_stays_in_the_output(s3, command, toy_table):
    s3.pipe_file("bucket/out.csv.partial", b"mine")
    flags = "--run", make_run(), "--data", toy_table
    command("predict", *flags, "--output_file=s3://bucket/out.csv")
    names = [".out.csv.tfbert-receipt.json", "out.csv", "out.csv.partial"]
    assert s3.find("bucket") == [f"bucket/{name}" for name in names]
    assert s3.cat("bucket/out.csv.partial") == b"mine"
    s3.mkdir("mine")
    command("export", "--run=run", "--format=onnx", "--output_dir=s3://mine")
    assert s3.exists("mine/model.onnx")
    assert [name for name in s3.find("mine") if "partial" in name] == []


@pytest.fixture
def web(monkeypatch):
    """The query chooses a table's rows, or the status of a failure."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = parse_qs(urlsplit(self.path).query)
            rows = toys.reviews(30, seed=int(query.get("gid", [0])[0]))
            body = pd.DataFrame(rows, columns=["text", "label"]).to_csv().encode()
            self.send_response(int(query.get("status", [200])[0]))
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_that_differ_in_their_query_are_two_files(web, command, toy_model):
    url = f"http://{web}/export.csv?gid="
    Path("t.toml").write_text(f'[tasks.tea]\ntrain = "{url}1"\ntest = "{url}2"\n')
    command("make_records", "--dataset=t.toml", "--model", toy_model)
    for split, seed in (("train", 1), ("test", 2)):
        found = pd.read_parquet(f"records/t/tea/{split}.parquet")["text"].tolist()
        assert found == [text for text, _ in toys.reviews(30, seed)]


@pytest.mark.parametrize("status", [403, 404, 503])
def test_only_a_404_means_that_nothing_is_there(web, refused, status):
    message = refused("make_records", "--data", f"http://me:SECRET@{web}/t.csv?status={status}")
    assert ("does not exist" in message) == (status == 404)
    assert status == 404 or f"ClientResponseError: {status}" in message
    assert "SECRET" not in message
    assert "status=" not in message


def test_no_password_or_signature_is_shown_or_stored(web, bucket, command, toy_model):
    store = bucket.replace("://", "://me:SECRET@")
    model, data = put(toy_model, f"{store}/toy"), f"http://me:SECRET@{web}/t.csv?sig=SECRET"
    flags = "--data", data, "--model", model, "--max_seq_length=16", *QUICK
    printed = command("finetune", *flags, "--output_dir", f"{store}/run")
    printed += command("evaluate", "--run", f"{store}/run", "--data", data)
    assert f"rows of http://{web}/t.csv," in printed
    stored = [MEMORY.cat(name) for name in MEMORY.find(f"{store}/run")]
    stored += [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert len(stored) > 15
    assert b"SECRET" not in b"".join([printed.encode(), *stored])

    put(toys.write_table(Path("t.csv"), ["text", "label"], toys.reviews(30)), f"{store}/t.csv")
    MEMORY.pipe(f"{store}/t.toml", b'[tasks.tea]\ntrain = "t.csv"\n')
    command("make_records", "--dataset", f"{store}/t.toml", "--model", model)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://TOKEN@host/a.csv?sig=1&b=2", "https://host/a.csv"),
        ("s3://key:a/b+c@bucket/a.csv", "s3://key@bucket/a.csv"),
        ("sftp://me:p@ss@host:22/a@b.csv", "sftp://me@host:22/a@b.csv"),
        ("az://box/a.csv?sv=1&sig=2", "az://box/a.csv"),
        *[(url, url) for url in ("abfs://box@account/a", "gs://b/a?.txt", "hf://a/b@v1")],
        ("http://host:80/a@b", "http://host:80/a@b"),
    ],
)
def test_only_the_secrets_of_a_url_are_left_out(url, public):
    assert str(tfbert.TfbertError(f"See {url} now")) == f"See {public} now"


@pytest.mark.parametrize("data", ["t", "t/", "t/shop=*", "t/**/*.csv"])
def test_parts_are_read_from_s3(s3, command, refused, toy_run, data):
    s3.pipe_file("bucket/t/_SUCCESS", b"")
    s3.pipe_file("bucket/t/shop=007/part-0.csv", b"text\ntea\n")
    s3.pipe_file("bucket/t/shop=007/part-1.csv", b"")
    s3.pipe_file("bucket/t/shop=a%2Fb/part-0.csv", b"text\ngreat tea\n")
    flags = "predict", "--run", toy_run, f"--data=s3://bucket/{data}"
    command(*flags, "--output_file=o.csv")
    written = pd.read_csv("o.csv", dtype=str)
    assert written[["text", "shop"]].to_numpy().tolist() == [["tea", "007"], ["great tea", "a/b"]]
    message = refused(*flags, "--output_file=s3://bucket/t/shop=007/part-0.csv", "--overwrite")
    assert "s3://bucket/t/shop=007/part-0.csv would lie among" in message

    s3.pipe_file("bucket/t/_delta_log/0.json", b"{}")
    assert "s3://bucket/t is a table of Delta Lake" in refused(*flags, "--output_file=delta.csv")
