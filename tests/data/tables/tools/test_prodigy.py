"""Prodigy's exports."""

from tests.data.tables.examples import CLASSES, TEXTS, as_lines, read


def test_prodigy_counts_only_what_was_accepted():
    def task(text, answer="accept", **more):
        return {"text": text, "answer": answer, "_task_hash": hash(text), **more}

    rows = [task(text, accept=[name]) for text, name in CLASSES.items()]
    rows += [task(TEXTS[0], accept=["bad"]), rows[0], task("jam", "ignore", accept=["bad"])]
    assert read(as_lines(rows))[1] == CLASSES
    rows = [
        task(text, answer, label="FOOD")
        for text, answer in zip(TEXTS, ("reject", "accept", "ignore"), strict=True)
    ]
    assert read(as_lines(rows))[1] == {"great tea": "not FOOD", "stale jam": "FOOD"}
    assert read(as_lines(rows), label="answer")[1] == {"great tea": "reject", "stale jam": "accept"}
    spans = [{"start": 6, "end": 9, "label": "X"}]
    rows = [task(TEXTS[0], spans=spans), task(TEXTS[1]), task(TEXTS[2], "reject", spans=spans)]
    assert read(as_lines(rows))[1] == {"great tea": [("tea", "X")], "stale jam": []}


def test_spans_that_prodigy_asked_about_one_at_a_time_are_joined(capsys):
    def task(text, start, end, answer="accept"):
        span = {"start": start, "end": end, "label": "X"}
        task_hash = f"{text} {start}"
        return {"text": text, "spans": [span], "answer": answer, "_task_hash": task_hash}

    rows = [task(TEXTS[0], 0, 5), task(TEXTS[1], 0, 5, "reject")]
    rows += [task(TEXTS[1], 6, 9), task(TEXTS[0], 6, 9)]
    assert read(as_lines([row | {"_view_id": "ner"} for row in rows]))[1] == {
        "great tea": [("great", "X"), ("tea", "X")],
        "stale jam": [("jam", "X")],
    }
    assert "in 2 rows, only single spans were accepted" in capsys.readouterr().err
