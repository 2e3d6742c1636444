import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tfbert.grids.cells import Cell, Grid
from tfbert.grids.comparison import compare_cells
from tfbert.grids.report import write_grid_report
from tfbert.grids.results import RunResult
from tfbert.grids.summary import judge_effect, list_conclusions
from tfbert.kinds.confidence_intervals import bootstrap
from tfbert.runtime.task import Task


def result(choices, score, resamples=0.0):
    cell = Cell(",".join(choices.values()), choices, {}, None)
    spread = {"overall": score + resamples + np.zeros(1000)}
    return RunResult(
        cell=cell,
        seed=0,
        folder=Path(),
        scores={"dev/overall": score},
        resamples=spread,
        training_seconds=1.0,
        dev_fingerprint="",
        summary="",
    )


def test_with_no_doubt_about_dev_an_effect_is_welch_s_test():
    a, b = [0.70, 0.72, 0.71], [0.75, 0.79, 0.72, 0.77]
    comparison = compare_cells(
        [result({"x": n}, s) for n, own in (("a", a), ("b", b)) for s in own]
    )
    [effect] = comparison.effects
    expected = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    change = effect.changes["overall"]
    assert (change.low, change.high) == pytest.approx(expected)
    mean = comparison.means["a"]
    assert (mean.low, mean.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    assert comparison.best_run.scores["dev/overall"] == 0.79


@pytest.mark.parametrize(("rows", "words"), [(100, "within noise"), (5000, "clearly better")])
def test_with_seeds_that_agree_the_size_of_dev_decides(rows, words):
    # The second model mends 6% of the rows and spoils 3%.
    place, labels = np.arange(rows) % 100, np.ones(rows, int)
    hits = {"a": place >= 30, "b": (place >= 24) & (place < 97)}
    results = []
    for name, own in hits.items():
        task = Task("t", classes=("0", "1"))
        accuracy = bootstrap(task, labels, own.astype(int), np.arange(rows))["accuracy"]
        results += [result({"x": name}, accuracy.value, accuracy.resamples - accuracy.value)] * 3
    [effect] = compare_cells(results).effects
    change, error = effect.changes["overall"], stats.sem(hits["b"] * 1.0 - hits["a"])
    assert change.value == pytest.approx(0.03)
    assert change.high - change.value == pytest.approx(1.96 * error, rel=0.07)
    assert judge_effect(effect) == words


def test_noise_is_called_clear_about_once_in_twenty_or_less():
    rng, clear = np.random.default_rng(0), []
    for _ in range(400):
        luck = {name: rng.normal(0, 0.01, 1001) for name in "ab"}  # with this dev set, and others
        results = [
            result({"x": name}, 0.7 + own[0] + rng.normal(0, 0.02), own[1:])
            for name, own in luck.items()
            for _ in range(3)
        ]
        clear.append(compare_cells(results).effects[0].changes["overall"].is_clear)
    assert 0.01 < np.mean(clear) < 0.075


def test_an_effect_uses_only_cells_that_differ_in_nothing_else():
    gains = {"a": 0, "b": 0.01, "p": 0, "q": 0.1, "r": 0.3}
    results = [
        result({"x": x, "y": y}, 0.5 + gains[x] + gains[y])
        for x, y in itertools.product("ab", "pqr")
        if (x, y) != ("a", "r")
    ]
    comparison = compare_cells(results)
    found = {
        (e.choice, e.against): (e.pair_count, e.changes["overall"].value)
        for e in comparison.effects
    }
    assert found == {
        ("b", "a"): (2, pytest.approx(0.01)),
        ("q", "p"): (2, pytest.approx(0.1)),
        ("r", "p"): (1, pytest.approx(0.3)),
        ("r", "q"): (1, pytest.approx(0.2)),
    }
    assert set(map(judge_effect, comparison.effects)) == {"needs more seeds"}
    assert "Raise --seeds" in list_conclusions(comparison)[1]


@pytest.mark.plots
def test_the_page_has_the_gaps_the_effects_and_the_failures():
    scores = {"a": (0.70, 0.70), "b": (0.80, 0.80)}
    results = [result({"x": name}, score) for name in scores for score in scores[name]]
    write_grid_report(Path(), Grid("g", "", []), compare_cells(results), {"c": "It diverged."})
    page = Path("report.html").read_text()
    assert "<td>0.800 (0.800 to 0.800)</td>" in page
    assert '<td class="strong">-0.100 (-0.100 to -0.100)</td>' in page
    assert "x: b against a" in page
    assert '+0.100 <span class="interval">(+0.100 to +0.100)</span>' in page
    assert "clearly better" in page
    assert "It diverged." in page
    assert page.count('<img src="data:image') == 3


def test_a_metric_that_an_older_run_did_not_store_is_left_out():
    runs = [result({"x": "a"}, 0.7), result({"x": "b"}, 0.8)]
    for run in runs:
        run.resamples["stars/mae"] = np.zeros(1000)
    runs[1].scores["dev/stars/mae"] = 0.5
    assert compare_cells(runs).metrics == ["overall"]
