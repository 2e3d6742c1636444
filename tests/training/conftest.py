import pytest


@pytest.fixture
def trained(command, toy_model, toy_records):
    """Fine-tunes the toy model into a folder, with no probe, and returns what it printed."""

    def run(folder, *flags):
        given = ["--model", toy_model, "--records", toy_records, "--output_dir", folder]
        return command("finetune", *given, "--baselines=false", "--head_fit_rows=0", *flags)

    return run
