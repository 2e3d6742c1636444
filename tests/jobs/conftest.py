"""Fixtures for the tests of `review`."""

from functools import partial

import pytest

from tests.few_labels import run_review, save_encoder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("models"))


@pytest.fixture
def review(command, encoder):
    return partial(run_review, command, encoder)
