"""The size of SMART's term at several scales of perturbation, for a trained run.

python benchmarks/smart_scale.py --run runs/cs224n-tiny
"""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf

from tfbert import FinetuneSettings
from tfbert.data.records.opening import open_record_set
from tfbert.models.keras_engine import build_inference_model
from tfbert.models.load import open_model
from tfbert.training.batches import FinetuningBatches
from tfbert.training.losses import MultitaskObjective
from tfbert.training.recipe import finetuning_plan
from tfbert.training.studies import with_study_losses

BATCHES = 4
SCALES = [
    *({"smart": "random", "smart_noise": noise} for noise in (1e-5, 1e-3, 1e-2, 0.1, 0.3)),
    *({"smart": "adversarial", "smart_step": step} for step in (1e-3, 1e-2, 0.03)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--run", type=Path, required=True)
    start = open_model(parser.parse_args().run).load()
    run = start.run
    records = open_record_set(Path(run.settings["records"]), run.vocabulary)
    model = build_inference_model(run.model, run.layout, start.weights)
    for flags in SCALES:
        settings = FinetuneSettings(model=run.folder, learning_rate=1e-4, **flags)
        plan = finetuning_plan(settings, start, records)
        objective = with_study_losses(MultitaskObjective(()), plan, run.tasks)
        batches = FinetuningBatches(records, run.model, plan, shards=1)
        tensors = (tf.nest.map_structure(tf.constant, each[0]) for each in batches(range(BATCHES)))
        terms = [objective(model, each, {}, 1).terms for each in tensors]
        print(flags, *(f"{tag} {np.mean([each[tag] for each in terms]):.0e}" for tag in terms[0]))


if __name__ == "__main__":
    main()
