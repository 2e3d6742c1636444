"""Every op of the training step has a GPU kernel for its types.

TensorFlow would run one without on the CPU in silence, and XLA would refuse to compile it.
"""

from dataclasses import replace

import pytest
import tensorflow as tf

from tests.pretrained.families.models import copied
from tests.training.gpu_kernels import find_ops_without_gpu_kernel, list_ops
from tfbert.cli import main
from tfbert.training.step import TrainStep

pytestmark = [
    pytest.mark.xla,
    pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs a build for CUDA"),
]

EVERY_METHOD = [
    *("--head=mlp", "--loss_weighting=uncertainty", "--class_weights=balanced"),
    *("--smart=adversarial", "--task_prefix=token", "--gradient_accumulation_steps=2"),
]


class TracedError(Exception):
    """Ends a command at its first step, with the graph that it would have run."""


@pytest.fixture
def trace_step(monkeypatch):
    """Returns the graph that a command would run on a GPU."""
    real_init = TrainStep.__init__

    def init_as_on_gpu(step, model, plan, devices, objective):
        real_init(step, model, plan, replace(devices, has_gpu=True), objective)

    def trace(step, steps, learning_rates):
        raise TracedError(step._trace_loop(steps[0][0]))

    monkeypatch.setattr(TrainStep, "__init__", init_as_on_gpu)
    monkeypatch.setattr(TrainStep, "__call__", trace)

    def run(*flags):
        with pytest.raises(TracedError) as traced:
            main([*map(str, flags), "--num_train_steps=1", "--dropout=0.1"])
        return traced.value.args[0]

    return run


@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("work", ["single", "multitask", "pretraining"])
def test_every_op_of_the_step_has_a_gpu_kernel(
    trace_step, request, toy_model, work, precision, xla
):
    finetune = "finetune", "--head_fit_rows=0", "--baselines=false", "--ngrams=false"
    command, records = {
        "single": (finetune, "toy_records"),
        "multitask": ((*finetune, *EVERY_METHOD), "multitask_records"),
        "pretraining": (("pretrain",), "pretraining_records"),
    }[work]
    flags = "--model", toy_model, "--records", request.getfixturevalue(records)
    step = trace_step(*command, *flags, f"--precision={precision}", f"--xla={str(xla).lower()}")

    products = {
        (tf.as_dtype(node.attr["T"].type).name, is_compiled)
        for node, is_compiled in list_ops(step)
        if node.op == "MatMul"
    }
    assert (precision, xla) in products
    assert find_ops_without_gpu_kernel(step) == set()


@pytest.mark.parametrize("xla", [True, False])
def test_so_has_every_op_of_modernbert_s_step_in_float16(trace_step, toy_table, xla):
    flags = "--model", copied("modernbert"), "--data", toy_table, "--max_seq_length=16"
    flags += "--head_fit_rows=0", "--baselines=false", "--ngrams=false", "--precision=float16"
    step = trace_step("finetune", *flags, f"--xla={str(xla).lower()}")
    assert find_ops_without_gpu_kernel(step) == set()


@pytest.mark.parametrize(
    ("op", "dtype", "xla", "expected"),
    [
        (tf.as_string, tf.float32, False, {"AsString(float32)"}),
        (tf.as_string, tf.float32, True, {"AsString(float32)"}),
        (tf.math.cumsum, tf.int8, False, {"Cumsum(int8, int32)"}),
        (tf.math.cumsum, tf.float32, False, set()),
    ],
)
def test_the_check_finds_a_missing_op_or_type_in_a_nested_function(op, dtype, xla, expected):
    inner = tf.function(lambda x: op(x), jit_compile=xla, autograph=False)

    def call_in_a_branch(x, condition):
        return tf.cond(condition, lambda: [inner(x)], lambda: [inner(x)])

    outer = tf.function(call_in_a_branch, autograph=False)
    traced = outer.get_concrete_function(tf.TensorSpec([2], dtype), tf.TensorSpec([], tf.bool))
    missing = find_ops_without_gpu_kernel(traced)
    assert {name for name in missing if name.startswith(("AsString", "Cumsum"))} == expected


def test_the_shared_traces_run_on_the_device_of_the_replica_that_calls_them(
    trace_step, toy_model, pretraining_records
):
    step = trace_step("pretrain", "--model", toy_model, "--records", pretraining_records)
    ops = list(list_ops(step))
    assert {node.device for node, is_compiled in ops if is_compiled} == {""}
    calls = [
        node for node, _ in ops if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
    ]
    assert [node.device.endswith("CPU:0") for node in calls] == [True, True]
