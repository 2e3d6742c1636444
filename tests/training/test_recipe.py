"""Where defaults come from, and that a flag always wins."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfbert
from tests import toys
from tests.toy_runs import make_run
from tfbert.data.records.opening import open_record_set
from tfbert.training.first_weights import build_finetuning_model
from tfbert.training.recipe.finetuning import plan_finetuning


@pytest.fixture
def planned(toy_model, toy_records):
    def plan(records=toy_records, **flags):
        """The plan, and the model that it trains."""
        named = {} if "init_checkpoint" in flags else {"model": toy_model}
        start = toys.loaded(flags.get("model", toy_model))
        records = open_record_set(records, toys.VOCABULARY)
        plan = plan_finetuning(tfbert.FinetuneSettings(**named | flags), start, records)
        return plan, build_finetuning_model(plan, start, records).config

    return plan


@pytest.mark.parametrize("flags", [{"recipe": "google"}, {"init_checkpoint": "bert_model.ckpt"}])
def test_google_s_recipe_has_the_defaults_of_run_classifier(planned, flags):
    plan, model = planned(**flags)
    steps = int(320 / 32 * 3.0)
    assert (plan.schedule.peak, plan.schedule.steps, plan.schedule.warmup_steps) == (5e-5, steps, 3)
    assert (model.pooling, model.head_dropout, model.encoder.hidden_dropout_prob) == (
        "pooler",
        0.1,
        0.1,
    )
    assert (plan.head_learning_rate, plan.eval_steps, plan.trainable_prefixes) == (None, 0, ("",))
    extras = (
        "head_fit_rows",
        "patience",
        "calibrate",
        "correct_priors",
        "skip_copies",
        "reset_pooler",
        "token_dropout",
        "average_weights",
        "ngrams",
    )
    assert not any(getattr(plan, name) for name in extras)


@pytest.mark.parametrize("recipe", ["fitted", "google"])
def test_every_flag_wins(planned, recipe):
    flags = {"learning_rate": 0.25, "head_learning_rate": 0.5, "num_train_steps": 7, "dropout": 0.3}
    flags |= {"eval_steps": 2, "head_fit_rows": 9, "patience": 5, "pooling": "cls"}
    flags |= {"token_dropout": 0.4, "reset_pooler": True}
    for switch in (True, False):
        flags |= dict.fromkeys(
            ("calibrate", "correct_priors", "skip_copies", "average_weights"), switch
        )
        plan, model = planned(recipe=recipe, **flags)
        assert {name: getattr(plan, name) for name in flags} == flags
        assert (plan.schedule.steps, model.head_dropout) == (7, 0.3)


def test_a_given_length_is_trained_to_its_end(planned):
    assert planned()[0].patience > 0 == planned(num_train_epochs=2)[0].patience


def test_copies_count_once_and_uneven_classes_keep_their_priors(planned, toy_model):
    rows = [(f"text {n}", "rare" if n % 8 == 0 else "common") for n in range(600)] * 2
    table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(data=table, model=toy_model, dev_share=0.2, test_share=0)
    )
    plan, _ = planned(records, num_train_epochs=1)
    assert plan.schedule.steps == 480 / 32
    assert not plan.correct_priors


def test_a_run_passes_on_its_pooling_and_head(planned):
    run = make_run(pooling="mean", head_kind="mlp")
    model = planned(model=run)[1]
    assert (model.pooling, model.head_kind) == ("mean", "mlp")
    assert planned(model=run, pooling="cls")[1].pooling == "cls"


def test_a_model_that_asks_for_mean_pooling_keeps_the_pooler_and_says_so(
    planned, toy_model, capsys
):
    (options := shutil.copytree(toy_model, Path("own")) / "1_Pooling").mkdir()
    (options / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    assert planned(model="own")[1].pooling == "pooler"
    assert "--pooling mean" in capsys.readouterr().out


def test_many_classes_get_a_plain_pooler(planned, toy_model):
    rows = [(f"text {n}", f"class {n % 11}") for n in range(660)]
    table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    records = tfbert.make_records(tfbert.MakeRecordsSettings(data=table, model=toy_model))
    many, few = planned(records)[0], planned()[0]
    assert (many.reset_pooler, few.reset_pooler) == (True, False)
    assert not planned(records, model=make_run())[0].reset_pooler

    flags = {"records": records, "num_train_steps": 0, "baselines": False}
    model = tfbert.load_run(tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, **flags)))
    pooled, cls = (model.embed(["great tea"], pooling=each) for each in ("pooler", "cls"))
    np.testing.assert_allclose(pooled, np.tanh(cls / 2), atol=1e-6)


def test_a_task_that_is_trained_already_goes_on_more_slowly(planned, toy_run):
    assert planned(model=toy_run)[0].learning_rate == pytest.approx(planned()[0].learning_rate / 3)
