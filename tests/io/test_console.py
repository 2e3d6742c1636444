import sys
from unittest.mock import Mock

from tfbert.io import console


def test_the_time_left_ignores_compilation_and_spreads_a_pause(monkeypatch, capsys):
    # One step compiles for 100 s, ten take 3 s each, and then one waits 36 s for a dev score.
    times = iter([0, 100, 130, 166])
    monkeypatch.setattr(console, "monotonic", lambda: next(times))
    with console.progress("Training", 22) as advance:
        for steps in (1, 10, 1):
            advance(steps, "")
    assert capsys.readouterr().err.splitlines() == [
        "Training 1/22",
        "Training 11/22, 0:00:33 left",
        "Training 12/22, 0:01:00 left",
    ]


def test_a_log_gets_no_terminal_codes_even_where_colour_is_forced(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with console.progress("Training", 2) as advance:
        advance(2, "")
    assert capsys.readouterr().err == ""


def test_a_notebook_gets_one_output_that_changes_in_place(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", Mock())
    monkeypatch.setitem(sys.modules, "IPython.display", ipython := Mock())
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(console, "monotonic", iter([0, 0.5, 2]).__next__)
    with console.progress("Training", 4) as advance:
        advance(1, "")
        advance(1, "a < b")
    ipython.display.assert_called_once()
    _, shown, last = (call.args[0] for call in ipython.display().update.call_args_list)
    assert shown["text/html"] == '<progress value="2" max="4"></progress> Training 2/4  a &lt; b'
    assert last == {"text/plain": ""}
