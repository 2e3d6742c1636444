"""Flags of `finetune` that contradict each other."""

import pytest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=tiny", "--minutes=5", "--recipe=google"], "Drop --minutes"),
        (["--init_checkpoint=bert.ckpt", "--minutes=5"], "--init_checkpoint implies"),
        (["--model=tiny", "--text=body"], "--text needs --data"),
        (["--model=tiny", "--data=t.csv", "--records=r"], "Give one"),
        (["--model=tiny", "--head=mlp", "--head_fit_rows=9"], "needs --head linear"),
    ],
)
def test_flags_that_cannot_work_together(refused, flags, message):
    assert message in refused("finetune", *flags)
