"""What a report says of a student beside its teacher, and what it advises."""

from dataclasses import replace

import numpy as np
import pytest

from tests.reports.scores import TASK, score_outputs
from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.models.run.comparison import StudentComparison, System
from tfbert.models.run.description import read_run
from tfbert.models.run.results import Kept, Point, Results
from tfbert.reports.advice import advise, suggest_pruning
from tfbert.reports.findings import Findings
from tfbert.reports.student import state_comparison
from tfbert.runtime.model_config import LayerSize

EVEN = BoundedScore(-0.002, -0.01, 0.006)
NEARLY_LOST = BoundedScore(-0.02, -0.041, 0.001)
LOST = BoundedScore(-0.03, -0.05, -0.01)


def make_findings(right=180):
    """Of 200 rows, the baseline gets 150 right."""
    model, baseline = (np.repeat([0, 1], [count, 200 - count]) for count in (right, 150))
    return Findings(
        TASK, {"dev": [0] * 200}, [score_outputs([0] * 200, np.eye(3)[model], baseline)]
    )


def make_comparison(gap, int8_gap, int8_throughput=630):
    systems = [
        System("Teacher", {}, None, None),
        System("Student", {}, 1, 1, differences={"accuracy": gap}),
        System("Student, int8", {}, 1, int8_throughput, differences={"accuracy": int8_gap}),
    ]
    int8_teacher = System("Teacher, int8", {}, 1, 100)
    return StudentComparison({}, {TASK.name: systems}, {}, {TASK.name: int8_teacher})


def advise_student(toy_run, speedup, comparison, findings, history=()):
    run = read_run(toy_run)
    settings = run.settings | {"teacher": ["large"], "speedup": speedup, "minutes": 5}
    flags = ["--teacher", "large", "--minutes=5", *([f"--speedup={speedup}"] if speedup else [])]
    results = Results("", "", Kept(2, False, True), list(history), {}, flags=flags)
    return advise(replace(run, settings=settings), results, [findings], comparison)


@pytest.mark.parametrize(
    ("speedup", "gap", "int8_gap", "command"),
    [
        (6, EVEN, EVEN, None),
        (6, NEARLY_LOST, NEARLY_LOST, None),
        (6, LOST, LOST, "distill --teacher large --minutes=5 --speedup=3"),
        (6, NEARLY_LOST, LOST, "distill --teacher large --minutes=5 --speedup=3"),
        (6, EVEN, LOST, "export --run RUN --format onnx"),
        (2, LOST, LOST, "distill --teacher large --speedup=2 --minutes=15"),
        (None, LOST, LOST, "distill --teacher large --minutes=15"),
    ],
)
def test_a_clear_loss_gets_the_command_that_fits(toy_run, speedup, gap, int8_gap, command):
    advice = advise_student(toy_run, speedup, make_comparison(gap, int8_gap), make_findings())
    commands = [each.command.replace(str(toy_run), "RUN") for each in advice]
    assert commands == ([command] if command else [])
    for each in advice:
        assert "clearly worse than its teacher, by 0.030 of accuracy" in each.reason


def test_a_student_that_was_still_improving_may_also_take_more_time(toy_run):
    history = [
        Point("dev", step, 0, {"overall": score, "label/loss": 1 - score})
        for step, score in ((1, 0.5), (2, 0.9))
    ]
    comparison = make_comparison(LOST, LOST)
    advice = advise_student(toy_run, 6, comparison, make_findings(), history)
    assert [each.command.split()[-1] for each in advice] == ["--speedup=3", "--minutes=10"]


def test_a_pruned_student_that_trails_a_baseline_is_told_of_no_other_model(toy_run):
    [advice] = advise_student(toy_run, 6, make_comparison(EVEN, EVEN), make_findings(right=120))
    assert "--model" not in advice.reason + advice.command


@pytest.mark.parametrize(
    ("throughput", "words"),
    [
        (630, "has 6.3 times the teacher's throughput (--speedup 6)."),
        (310, "has only 3.1 times the teacher's throughput, which is well under --speedup 6."),
    ],
)
def test_the_measured_speedup_stands_beside_the_one_asked_for(throughput, words):
    comparison = make_comparison(EVEN, LOST, int8_throughput=throughput)
    difference, speed = state_comparison(comparison, make_findings(), speedup=6)
    assert "by -0.002 (-0.010 to +0.006), and in int8 by -0.030 (-0.050 to -0.010)" in difference
    assert words in speed


@pytest.mark.parametrize(
    ("changes", "teachers", "is_suggested"),
    [
        ({}, None, True),
        ({"num_hidden_layers": 3}, None, False),
        ({"gated": True}, None, False),
        ({"pruned_sizes": (LayerSize(12, 1500),) * 6}, None, False),
        ({}, ["larger"], False),
    ],
)
def test_only_a_large_whole_encoder_is_told_to_prune(toy_run, changes, teachers, is_suggested):
    run = read_run(toy_run)
    mini_lm = replace(
        run.model.encoder,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
    )
    model = replace(run.model, encoder=replace(mini_lm, **changes))
    run = replace(run, model=model, settings=run.settings | {"teacher": teachers})
    commands = [advice.command for advice in suggest_pruning(run, [make_findings()])]
    assert commands == ([f"distill --teacher {toy_run} --speedup 6"] if is_suggested else [])


@pytest.mark.parametrize("length", [[], ["--num_train_steps=40"], ["--num_train_epochs=1"]])
def test_finetune_with_a_time_budget_is_advised_more_steps_with_its_more_time(toy_run, length):
    run = read_run(toy_run)
    run = replace(run, settings=run.settings | {"minutes": 5})
    history = [
        Point("dev", step, 0, {"overall": score, "label/loss": 1 - score})
        for step, score in ((20, 0.5), (40, 0.9))
    ]
    results = Results("", "", Kept(40, False, True), history, {}, flags=["--minutes=5", *length])
    [advice] = advise(run, results, [make_findings()])
    assert advice.command == "finetune --minutes=10 --num_train_steps=80"
