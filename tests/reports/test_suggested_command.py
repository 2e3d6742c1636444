"""What a report says to do next: the labels to check, and the command to run."""

import json
import re
import shlex
from pathlib import Path

from tests import toys


def table(rows, name="t.csv"):
    return toys.write_table(Path(name), ["text", "label"], rows)


def test_the_report_s_command_runs_and_its_suspects_are_the_wrong_labels(command, toy_run):
    rows = toys.reviews(300, seed=5)
    wrong = {n: "bad" if rows[n][1] == "good" else "good" for n in (7, 70, 170)}
    rows = [(text, wrong.get(n, label)) for n, (text, label) in enumerate(rows)]
    flags = ["--data", table(rows), "--max_seq_length=16", "--num_train_steps=0"]
    command("finetune", "--model", toy_run, *flags, "--output_dir=run")
    section = Path("run/report.html").read_text().split("Likely label errors")[1].split("<h3>")[0]
    assert {n + 2 for n in wrong} == set(map(int, re.findall(r"<tr>\s*<td>(\d+)</td>", section)))

    history = json.loads((path := Path("run/history.json")).read_text())
    point = history["history"][0]
    for scores, losses, words in (
        ((0.5, 0.9), (1, 0.5), ["still improving"]),
        ((0.5, 0.9), (0.5, 1), []),  # the loss disagrees
        ((0.5, 0.5 + 1 / 30), (1, 0.5), []),  # one dev row
        ((0.9, 0.5), (0.5, 1), ["overfitted"]),
    ):
        points = [
            point | {"step": step, "values": {"overall": score, "label/loss": loss}}
            for step, score, loss in zip((2, 4), scores, losses, strict=True)
        ]
        path.write_text(
            json.dumps(history | {"history": points, "kept": history["kept"] | {"step": 2}})
        )
        printed = command("report", "--run=run")
        assert re.findall("still improving|overfitted", printed) == words
    verb, *suggested = shlex.split(re.findall(r"    (finetune .*)", printed)[-1])
    assert "3 steps of" in command(verb, *suggested)
