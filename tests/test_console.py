from tfbert import console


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
