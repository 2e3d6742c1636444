"""An estimator that starts from a run is not scored on the rows that the run trained on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import tfbert
from tests import toys
from tfbert import BertClassifier, BertEmbedder, BertRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUICK = {"max_seq_length": 16, "settings": {"num_train_steps": 0}}
# The run's own texts have no full stop, so these are new to it.
NEW = pd.DataFrame(
    [(f"{text}.", label) for text, label in toys.reviews(150, seed=1)], columns=["text", "label"]
)


@pytest.fixture(scope="module")
def trained(toy_records):
    """Some of the rows that `toy_run` has trained on."""
    texts = pd.read_parquet(toy_records / "label/train.parquet")["text"][:40]
    return pd.DataFrame({"text": texts, "label": [toys.cue_of(text)[1] for text in texts]})


@pytest.fixture(scope="module")
def classifier(toy_run):
    return BertClassifier(toy_run, **QUICK).fit(NEW["text"], NEW["label"])


def test_score_leaves_the_trained_rows_out_and_counts_them(classifier, trained):
    # Wrong labels for the new rows, so that any trained row would raise the score.
    new = NEW[:20].assign(label="bad")
    rows = pd.concat([trained, new])
    weights = np.arange(len(rows))
    predictions = classifier.predict(new["text"])
    expected = accuracy_score(new["label"], predictions, sample_weight=weights[40:])
    for model in (classifier, pickle.loads(pickle.dumps(classifier))):
        with pytest.warns(UserWarning, match="trained on 40 of these 60 rows.* the other 20"):
            score = model.score(list(rows["text"]), rows["label"], sample_weight=weights)
        assert score == pytest.approx(expected)


def test_a_regressor_s_score_leaves_them_out_too(toy_run, trained):
    regressor = BertRegressor(toy_run, **QUICK).fit(NEW["text"], NEW["text"].str.len())
    texts = pd.concat([trained, NEW])["text"]
    expected = r2_score(NEW["text"].str.len(), regressor.predict(NEW["text"]))
    assert regressor.score(texts, texts.str.len()) == pytest.approx(expected)


def test_score_refuses_if_no_row_is_left(classifier, trained):
    with pytest.raises(ValueError, match="none is left to score"):
        classifier.score(trained["text"].str.upper(), trained["label"])


@pytest.mark.parametrize("name", ["accuracy", "f1_macro", "neg_log_loss"])
def test_a_scorer_is_refused(classifier, trained, name):
    rows = pd.concat([trained, NEW])
    with pytest.raises(ValueError, match="trained on 40 of these 190 rows"):
        get_scorer(name)(classifier, rows["text"], rows["label"])


def test_a_stray_trained_row_stops_no_scorer(classifier, trained):
    rows = pd.concat([trained[:1], NEW])
    with pytest.warns(UserWarning, match="has trained on some of these texts"):
        assert get_scorer("accuracy")(classifier, rows["text"], rows["label"]) > 0.9


def test_cross_validation_gives_no_score_even_with_a_scorer_of_one_s_own(toy_run, trained):
    def score(estimator, texts, labels):
        return np.mean(estimator.predict(texts) == labels)

    rows = pd.concat([trained, NEW]).sample(frac=1, random_state=0)
    estimator = BertClassifier(toy_run, **QUICK)
    with pytest.warns(UserWarning, match="the score would be too high"):
        scores = cross_val_score(estimator, rows["text"], rows["label"], cv=2, scoring=score)
    assert np.isnan(scores).all()


def test_a_pipeline_on_a_run_s_embeddings_fits_on_trained_rows_and_scores_none(toy_run, trained):
    pipeline = make_pipeline(BertEmbedder(toy_run), LogisticRegression())
    pipeline.fit(trained["text"], trained["label"])
    assert pipeline.score(NEW["text"], NEW["label"]) > 0.9
    with pytest.raises(ValueError, match="trained on 40 of these 40 rows"):
        pipeline.score(trained["text"], trained["label"])
    with pytest.raises(ValueError, match="trained on 20 of these 20 rows"):
        cross_val_predict(pipeline, trained["text"], trained["label"], cv=2)


def test_a_fitted_search_still_predicts_for_trained_texts(toy_run, trained):
    pipeline = make_pipeline(BertEmbedder(toy_run), LogisticRegression())
    search = GridSearchCV(pipeline, {}, cv=2).fit(NEW["text"], NEW["label"])
    with pytest.warns(UserWarning, match="has trained on some of these texts"):
        predictions = search.predict(trained["text"])
    assert np.mean(predictions == trained["label"]) > 0.9


def test_a_score_says_so_if_the_trained_rows_are_unknown(toy_run):
    export = tfbert.export(
        tfbert.ExportSettings(run=toy_run, format="huggingface", encoder_only=True)
    )
    classifier = BertClassifier(export, **QUICK).fit(NEW["text"], NEW["label"])
    with pytest.warns(UserWarning, match="cannot be told which texts"):
        classifier.score(NEW["text"], NEW["label"])
