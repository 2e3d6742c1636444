"""Reading a grid's file, and checking its plan, which trains nothing."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tfbert
from tests import toys
from tfbert.grids.grid_file import read_grid

STUDIES = Path(__file__).parents[2] / "studies"


def cells(file, **flags):
    return {c.name: c for c in read_grid(tfbert.GridSettings(file=file, **flags)).cells}


@pytest.fixture
def write(toy_model, toy_table):
    def grid_file(text):
        base = f"[base]\ndata = '{toy_table}'\nmodel = '{toy_model}'\n"
        Path("g.toml").write_text(base + text)
        return "g.toml"

    return grid_file


def test_the_multitask_study_has_its_18_cells():
    found = cells(STUDIES / "multitask.toml")
    assert len(found) == 18
    cell = found["mlp,smart,adapted"]
    assert cell.choices == {"head": "mlp", "loss": "smart", "encoder": "adapted"}
    expected = {"model": "base", "head": "mlp", "smart": "random", "num_train_steps": 15 * 1068}
    assert cell.values.items() >= expected.items()
    assert cell.pretraining["task_adaptation"]
    assert found["mlp,smart,base"].pretraining is None


def test_flags_scale_a_study_down():
    found = cells(
        STUDIES / "finefoods.toml",
        replace={"mini": "tiny", "small": "someone/other"},
        skip=["med*"],
        unset=["learning_rate"],
        base={"num_train_steps": 5},
        pretraining={"num_train_steps": "3"},
    )
    assert [(c.values["model"], c.values["truncation"]) for c in found.values()] == [
        *[("tiny", "head")] * 2,
        ("tiny", "head+tail"),
        ("someone/other", "head+tail"),
    ]
    for cell in found.values():
        assert not cell.values.keys() & {"learning_rate", "num_train_epochs"}
    step = found["tiny,head,in-task"].pretraining
    assert (step["num_train_steps"], step.get("num_train_epochs")) == (3, None)

    axes = {"head": "linear", "loss": "smart,sum", "layer_decay": "1,0.9"}
    assert list(cells(STUDIES / "multitask.toml", axis=axes, skip=["adapted", "1"])) == [
        "linear,smart,base,layer_decay=0.9",
        "linear,sum,base,layer_decay=0.9",
    ]


def test_an_axis_crosses_with_listed_cells():
    found = cells(STUDIES / "finefoods.toml", axis={"split_by": "row,text"})
    assert len(found) == 10
    assert found["mini,head,in-task,text"].values["split_by"] == "text"


def test_a_flag_that_a_cell_overrides_is_told(capsys):
    cells(STUDIES / "finefoods.toml", base={"model": "mini"})
    assert "--model leaves small,head+tail" in capsys.readouterr().err


def test_paths_start_from_the_file(tmp_path):
    Path("study").mkdir()
    Path("study/t.csv").touch()
    Path("study/g.toml").write_text("[base]\ndata = 't.csv'\nmodel = 'tiny'")
    assert cells("study/g.toml")["g"].values == {"data": "study/t.csv", "model": "tiny"}


@pytest.mark.parametrize("study", sorted(STUDIES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_study_is_a_valid_plan(command, study):
    files = [
        "Reviews",
        *(f"{t}-{s}" for t in ("ids-sst", "quora", "sts") for s in ("train", "dev")),
    ]
    for name in files:
        Path(f"{name}.csv").touch()
    models = {cell.values["model"] for cell in cells(study).values()}
    config = replace(toys.CONFIG, max_position_embeddings=512)
    toy = toys.save_huggingface(Path("toy"), toys.huggingface_tensors(config), config)
    copies = [f"{name}={shutil.copytree(toy, f'toy{n}')}" for n, name in enumerate(models)]
    printed = command("grid", study, "--data=.", "--replace", *copies, "--dry_run")
    assert printed.count("tfbert finetune") == 3 * len(cells(study))


def test_the_plan_makes_what_cells_share_once(command, write, toy_model):
    other = shutil.copytree(toy_model, "other")
    file = write(f"""
        [pretraining.more]
        dupe_factor = 1
        [axes]
        model = ['{toy_model}', '{other}']
        truncation = ['head', 'tail']
        pretraining = ['none', 'more']
        head = ['linear', 'mlp']
    """)
    printed = command("grid", file, "--seeds=2", "--dry_run")
    assert "16 cells with 2 seeds: 3 record sets, 2 pretrained encoders, 32 runs" in printed
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("learning_rat = 1", [], "`learning_rat` is unknown here. Is it `learning_rate`?"),
        ("[axis]\nhead = ['mlp']", [], "Is it `axes`?"),
        ("[axes]\nhead = ['mlp', 'big']", [], "The cell big: --head is 'big'"),
        ("[axes]\nhead = 'mlp'", [], "must be a list of values"),
        ("[axes]\nhead = ['mlp', 'mlp']", [], "has a value twice"),
        ("[axes]\nlearning_rate = ['fast']", [], "is 'fast', and must be a number"),
        ("[axes]\nnum_train_steps = [1.5]", [], "must be a whole number"),
        ("[axes]\nhead = ['mlp']\nx.a = {head = 'bert'}", [], "both set `head`"),
        ("[axes]\nhead = ['mlp']\n[[cells]]\nhead = 'bert'", [], "both set `head`"),
        ("[[cells]]\nhead = 'mlp'\n[[cells]]\nhead = 'mlp'", [], "gives the cell mlp twice"),
        ("pretraining = 'more'", [], "`pretraining` is 'more'"),
        ("pretraining = 'p'\n[pretraining.p]\ndupe_factor = 0", [], "must be at least 1"),
        ("task_weights = {tea = 2}", [], "names 'tea', which is no task"),
        ("dev_share = 0", [], "Give the data a dev split"),
        ("", ["--data=absent.csv"], "absent.csv does not exist"),
        ("", ["--skip=mlp"], "matches none of the cells"),
        ("", ["--replace", "mini=tiny"], "has no value mini"),
        ("= 1", [], "is not valid TOML"),
    ],
)
def test_a_fault_anywhere_in_the_file_stops_it_before_any_work(
    refused, write, text, flags, message
):
    assert message in refused("grid", write(text), *flags)
    assert not Path("runs").exists()
