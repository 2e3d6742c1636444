"""Measures the size of SMART's term at several scales of perturbation, for a trained run.

python benchmarks/smart_scale.py --run runs/cs224n-tiny
"""

import argparse
from pathlib import Path

import common  # noqa: F401  (it finds the package)
import numpy as np
import tensorflow as tf

from tfbert import FinetuneSettings
from tfbert.data.records.opening import open_record_set
from tfbert.models.keras_engine import build_inference_model
from tfbert.models.load import open_model
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.losses import MultitaskObjective
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.studies.objective import add_study_losses

_BATCHES = 4
_RANDOM_NOISES = (1e-5, 1e-3, 1e-2, 0.1, 0.3)
_ADVERSARIAL_STEPS = (1e-3, 1e-2, 0.03)


def measure_terms(model, keras_model, records, smart_flags):
    """Returns the mean of each task's term over the first batches, by the name of its curve."""
    settings = FinetuneSettings(model=model.folder, learning_rate=1e-4, **smart_flags)
    plan = plan_finetuning(settings, model, records)
    objective = add_study_losses(MultitaskObjective(()), plan, model.tasks)
    make_batches = FinetuningBatches(records, model.config, plan, shards=1)
    terms_by_batch = []
    for [batch] in make_batches(range(_BATCHES)):
        tensors = tf.nest.map_structure(tf.constant, batch)
        terms_by_batch.append(objective(keras_model, tensors, {}, 1).terms)
    return {tag: np.mean([terms[tag] for terms in terms_by_batch]) for tag in terms_by_batch[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--run", type=Path, required=True)
    model = open_model(parser.parse_args().run).load()
    records = open_record_set(Path(model.run.settings["records"]), model.vocabulary)
    keras_model = build_inference_model(model.config, model.layout, model.weights)

    scales = [{"smart": "random", "smart_noise": noise} for noise in _RANDOM_NOISES]
    scales += [{"smart": "adversarial", "smart_step": step} for step in _ADVERSARIAL_STEPS]
    for smart_flags in scales:
        terms = measure_terms(model, keras_model, records, smart_flags)
        print(smart_flags, " ".join(f"{tag} {size:.0e}" for tag, size in terms.items()))


if __name__ == "__main__":
    main()
