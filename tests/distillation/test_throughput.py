"""The timing of several models, on a clock that only the mock models advance."""

from types import SimpleNamespace

import pytest

from tfbert.distillation import throughput


class MockPipeline:
    """Takes a fixed time for a text. Its first call is slow, and so is any `busy_call`."""

    def __init__(self, clock, seconds_per_text, busy_call=None):
        self.calls = []
        self._clock = clock
        self._seconds_per_text = seconds_per_text
        self._busy_call = busy_call

    def predict(self, chunks):
        texts = [text for _, [column] in chunks for text in column]
        slowdown = 2 if len(self.calls) in (0, self._busy_call) else 1
        self._clock.now += slowdown * self._seconds_per_text * len(texts)
        self.calls.append(texts)
        return []


@pytest.mark.parametrize("teacher_throughput", [4, 400, 40_000])
def test_the_models_read_the_same_texts_and_keep_to_the_time(monkeypatch, teacher_throughput):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(throughput, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    teacher = MockPipeline(clock, 1 / teacher_throughput)
    student = MockPipeline(clock, 1 / (6 * teacher_throughput), busy_call=3)
    texts = [list(map(str, range(2000)))]

    found = throughput.measure_throughputs([teacher, student], texts, seconds=4)
    assert found == pytest.approx([teacher_throughput, 6 * teacher_throughput])
    assert teacher.calls == student.calls
    assert clock.now < 4.2
