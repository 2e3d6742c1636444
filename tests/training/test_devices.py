from pathlib import Path


def test_a_driver_without_libraries_gets_the_line_that_installs_them(trained, monkeypatch):
    (program := Path("nvidia-smi")).touch(0o755)
    monkeypatch.setenv("PATH", str(program.resolve().parent))
    assert "and-cuda" not in trained("hidden", "--num_train_steps=0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert 'pip install "tensorflow[and-cuda]' in trained("idle", "--num_train_steps=0")
