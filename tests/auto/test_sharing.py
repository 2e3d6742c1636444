"""A run of `--model auto` that is stopped resumes with the choice that it made."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest

from tests import processes, toys
from tests.outputs import metrics, weights
from tfbert.auto import candidates, sharing
from tfbert.auto.candidates import Candidate
from tfbert.models.load import ModelHandle


def use_toy_candidates(good, patch=setattr):
    """Puts toy models in place of those that --model auto chooses among."""
    toy_candidates = [Candidate(name, 1, 16) for name in ("./absent", "blind", good)]
    patch(candidates, "ENGLISH", (*toy_candidates, Candidate("huge", 10**6, 10**4)))
    patch(ModelHandle, "vocabulary", toys.VOCABULARY)


def test_auto_chooses_by_trial_and_resumes_with_its_plan(
    command, refused, toy_run, toy_records, monkeypatch
):
    tensors = toys.huggingface_tensors(toys.CONFIG)
    words = next(name for name in tensors if "word_embeddings" in name)
    toys.save_huggingface(Path("blind"), tensors | {words: 0 * tensors[words]}, toys.CONFIG)
    flags = [
        "finetune",
        "--model=auto",
        "--minutes=30",
        "--records",
        toy_records,
        "--output_dir=run",
    ]
    prelude = f"import {__name__} as t; t.use_toy_candidates({str(toy_run)!r})\n"
    prelude += "signal_at_step('SIGTERM', 3)"
    printed = processes.finish(processes.start(*flags, prelude=prelude), 128 + signal.SIGTERM)
    assert "Skipped ./absent, which could not be loaded" in printed
    assert "Skipped huge, which is too slow" in printed
    assert f"Chose {toy_run}" in printed

    use_toy_candidates("x", monkeypatch.setattr)
    monkeypatch.setattr(sharing, "choose", pytest.fail)
    assert "other --minutes" in refused(*flags, "--minutes=5")
    saved = re.search(r"Saved step (\d+)\.", printed)[1]
    assert f"Resuming from step {saved}." in command(*flags)
    said = re.findall("<li>(.*?)</li>", Path("run/report.html").read_text())
    assert "Skipped ./absent, which could not be loaded." in said
    assert any(each.startswith(f"Chose {toy_run}") for each in said)
    assert metrics("run")["test"]["overall"] > 0.9


def test_an_auto_run_without_steps_resumes_after_a_kill_in_its_report(
    command, refused, toy_model, toy_records, monkeypatch
):
    flags = "finetune", "--model=auto", "--minutes=0.01", "--records", toy_records
    flags = *flags, "--output_dir=run"
    prelude = f"import {__name__} as t; t.use_toy_candidates('x')\n"
    prelude += f"t.candidates.FALLBACK = t.Candidate({str(toy_model)!r}, 1, 16)\n"
    prelude += "kill_before_naming('report.html')"
    printed = processes.finish(processes.start(*flags, prelude=prelude), -signal.SIGKILL)
    assert "leave the encoder frozen" in printed
    saved = weights("run")
    use_toy_candidates("x", monkeypatch.setattr)
    assert "Report: run/report.html" in command(*flags)
    np.testing.assert_equal(weights("run"), saved)
    assert "run is up to date" in command(*flags)
    assert "holds an earlier result" in refused(*flags, "--minutes=0.02")
