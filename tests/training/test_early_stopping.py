"""Early stopping, and layers that stay frozen."""

from tests.outputs import curves, weights

KERNEL = "heads/label/output/kernel"


def test_a_stalled_run_stops_and_frozen_layers_stay(command, toy_run, toy_records):
    flags = ["--model", toy_run, "--records", toy_records, "--head_fit_rows=0", "--frozen_layers=1"]
    flags += ["--learning_rate=1e-20", "--head_learning_rate=1e-20", "--weight_decay=0"]
    printed = command(
        "finetune",
        *flags,
        "--num_train_steps=40",
        "--eval_steps=5",
        "--patience=4",
        "--average_weights=false",
        "--output_dir=run",
    )
    assert "Stopped at step 25 of 40, because dev has not improved since step 5" in printed
    assert list(curves("run", "dev")["overall"]) == [5, 10, 15, 20, 25]
    assert printed.count("\nStep ") == 5

    command("finetune", *flags[:6], "--num_train_steps=3", "--eval_steps=0", "--output_dir=b")
    before, after = weights(toy_run), weights("b")
    assert {name for name in before if (before[name] != after[name]).any()} == {
        KERNEL,
        "heads/label/output/bias",
    }
