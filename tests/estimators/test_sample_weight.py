import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests import toys
from tfbert import BertClassifier, BertRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS, LABELS = map(np.array, zip(*dict(toys.reviews(300)).items(), strict=True))
FROZEN = {"pooling": "mean", "max_seq_length": 16, "settings": {"num_train_steps": 0}}
IS_TRUE = np.arange(len(TEXTS)) % 3 == 0
IS_GOOD = LABELS == "good"
MOSTLY_WRONG = np.where(IS_TRUE, IS_GOOD, ~IS_GOOD).astype(int)
WEIGHTS = np.where(IS_TRUE, 1000, 1)


def test_a_weight_of_0_equals_leaving_the_row_out(toy_model):
    labels = pd.Series(np.where(IS_TRUE, LABELS, "other"), index=np.arange(len(TEXTS))[::-1])
    weighted = BertClassifier(toy_model, **FROZEN).fit(list(TEXTS), labels, 0.7 * IS_TRUE)
    plain = BertClassifier(toy_model, **FROZEN).fit(TEXTS[IS_TRUE], LABELS[IS_TRUE])
    assert weighted.classes_.tolist() == ["bad", "fair", "good"]
    np.testing.assert_array_equal(weighted.predict_proba(TEXTS), plain.predict_proba(TEXTS))


def test_a_pipeline_passes_the_weights_to_a_regressor(toy_model):
    pipeline = make_pipeline(FunctionTransformer(), BertRegressor(toy_model, **FROZEN))
    pipeline.fit(TEXTS, MOSTLY_WRONG, bertregressor__sample_weight=WEIGHTS)
    assert pipeline.score(TEXTS, IS_GOOD) > 0.5


def test_labels_are_weighted_even_if_one_is_called_sample_weight(toy_model):
    labels = pd.DataFrame({"sample_weight": MOSTLY_WRONG, "other": 1 - MOSTLY_WRONG})
    fitted = BertClassifier(toy_model, **FROZEN).fit(TEXTS, labels, sample_weight=WEIGHTS)
    assert np.mean((fitted.predict_proba(TEXTS)[:, 0] > 0.5) == IS_GOOD) > 0.85


def test_metadata_routing_gives_each_fold_its_weights(toy_model):
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = BertClassifier(toy_model, **FROZEN)
        classifier.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        params = {"sample_weight": WEIGHTS}
        results = cross_validate(classifier, TEXTS, MOSTLY_WRONG, cv=2, params=params)
    assert results["test_score"].min() > 0.7


@pytest.mark.parametrize("estimator", [BertClassifier, BertRegressor])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 1], r"sample_weight\[1\] is -2\."),
        ([1, 1, np.nan], r"sample_weight\[2\] is nan"),
        ([None, 1, 1], r"sample_weight\[0\] is None"),
        ([1, np.inf, 1], r"sample_weight\[1\] is inf"),
        ([1, "high", 1], r"sample_weight\[1\] is high"),
        ([1, 1], r"shape \(2,\), but X has 3 rows"),
        (0, "zero for every row"),
    ],
)
def test_bad_weights_are_refused(toy_model, estimator, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator(toy_model).fit(TEXTS[:3], [0, 1, 0], sample_weight=weights)
