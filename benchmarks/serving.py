"""The int8 ONNX export beside PyTorch and a stock ONNX export, from raw text to answers.

    make benchmark DATA=Reviews.csv

All answer with the same weights. Those of tiny are trained on the reviews, and mini's are random.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import in_new_process, megabytes, release_2, spread
from turns import Contender, header, row, start

_TRIALS = Path(__file__).with_name("trials")
_REVIEWS = {"tiny": 2048, "mini": 512}  # in a round
_SINGLE_CALLS, _COMPARED = 200, 4096


def prepare(folder: Path, data: str) -> list[str]:
    """Writes the texts, and each size's run and exports. Returns how often tiny's answers agree."""
    sys.path.insert(0, str(_TRIALS))
    import pandas as pd  # here, since a command's peak memory starts at its parent's
    from prepare import write_model
    from trial import SHAPES

    import tfbert

    frame = (
        pd.read_csv(data, na_filter=False).drop_duplicates("Text").sample(frac=1, random_state=0)
    )
    (folder / "reviews.json").write_text(json.dumps(reviews := frame["Text"].tolist()))
    (folder / "short.json").write_text(json.dumps([" ".join(t.split()[:12]) for t in reviews]))
    table = {"data": frame[_COMPARED:], "text": "Text", "label": "Score", "truncation": "head"}
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(**table, output_dir=folder / "records")
    )
    write_model(folder / "random", *SHAPES["mini"], records / "vocab.txt")
    models = {
        "tiny": {"model": "tiny", "num_train_epochs": 1},
        "mini": {"model": folder / "random", "num_train_steps": 0, "recipe": "google"},
    }
    for size, own in models.items():
        flags = {"records": records, "baselines": False, "output_dir": folder / size / "run"}
        run = tfbert.finetune(tfbert.FinetuneSettings(**own, **flags))
        for name in ("huggingface", "float32", "int8"):
            how = {
                "format": "onnx" if name != "huggingface" else name,
                "output_dir": folder / size / name,
            }
            tfbert.export(
                tfbert.ExportSettings(run=run, quantize="int8" if name == "int8" else "none", **how)
            )
    frame[_COMPARED:].to_csv(folder / "reviews.csv")
    export_by_release_2(folder)
    expected, *found = (
        tfbert.load_run(folder / "tiny" / name).predict(reviews[:_COMPARED])["prediction"]
        for name in ("run", "float32", "int8")
    )
    return [f"{(each == expected).mean():.2%}" for each in found]


def export_by_release_2(folder: Path) -> None:
    """It had no n-grams. Its speed does not depend on its training."""
    scripts = release_2(folder / "checkout") / "scripts"
    table = "--data=reviews.csv --text=Text --label=Score --baselines=false"
    for verb, flags in {
        "finetune": f"{table} --model=tiny --num_train_steps=0 --output_dir=old",
        "export": "--run=old --format=onnx --quantize=int8 --output_dir=tiny/release_2",
    }.items():
        command = [sys.executable, scripts / f"{verb}.py", *flags.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


def speeds(
    pythons: dict[str, str], folder: Path, texts: str, total: int, size: int, rounds: int
) -> dict[str, list[float]]:
    """Each contender's texts a second in each round."""
    contenders: dict[str, Contender] = {}
    for _ in range(rounds):
        for name, python in pythons.items():
            if name not in contenders:
                words = (
                    python,
                    _TRIALS / "serve.py",
                    name,
                    folder,
                    folder.parent / texts,
                    total,
                    size,
                )
                contenders[name] = start(list(map(str, words)), folder / f"{name}.log")
            contenders[name].take_turn(total)
    for each in contenders.values():
        each.finish()
    return {name: each.speeds for name, each in contenders.items()}


def times(found: dict[str, list[float]], peer: str) -> str:
    return spread([own / other for own, other in zip(found["ours"], found[peer], strict=True)], 2)


def first_answer(folder: Path) -> tuple[float, float]:
    """The seconds and the peak memory of a whole command."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, folder / "predict.py", "A text."], stdout=subprocess.PIPE
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, megabytes(usage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="Fine Foods' Reviews.csv")
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--rounds", type=int, default=5)
    flags, _ = parser.parse_known_args()  # make gives it the flags of speed.py too
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    own, theirs = sys.executable, flags.pytorch
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        agreement, _ = in_new_process(prepare, folder, flags.data)
        export = folder / "tiny/int8"
        size = sum(each.stat().st_size for each in export.rglob("*") if each.is_file())

        print(
            header(
                "Reviews/s",
                "int8",
                "PyTorch",
                "Stock int8",
                "Times PyTorch",
                "Times stock",
                "Times release 2",
            )
        )
        for name, total in _REVIEWS.items():
            pythons = {"ours": own, "pytorch": theirs, "stock": theirs}
            pythons |= {"release_2": own} if name == "tiny" else {}
            found = speeds(pythons, folder / name, "reviews.json", total, total, flags.rounds)
            print(
                row(
                    name,
                    *(spread(found[each]) for each in ("ours", "pytorch", "stock")),
                    times(found, "pytorch"),
                    times(found, "stock"),
                    times(found, "release_2") if "release_2" in found else "",
                )
            )

        print(header("One short text, ms", "int8", "pipeline", "load_run(RUN)", "Times pipeline"))
        pythons = {"ours": own, "pipeline": theirs, "run": own}
        found = speeds(pythons, folder / "tiny", "short.json", _SINGLE_CALLS, 1, flags.rounds)
        waits = (spread([1000 / speed for speed in each], 2) for each in found.values())
        print(row("tiny", *waits, times(found, "pipeline")))

        seconds, memory = zip(*(first_answer(export) for _ in range(flags.rounds)), strict=True)
        print(header("", "Folder, MB", "First answer, s", "Memory, MB", "Equal: float32", "int8"))
        print(row("tiny", f"{size / 1e6:.2f}", spread(seconds, 2), spread(memory), *agreement))


if __name__ == "__main__":
    main()
