import numpy as np
import pytest
from scipy import optimize

from tfbert.heads.weighted_sum import fit_weighted_sum


@pytest.mark.parametrize("worth", [0.7, -0.5])
def test_the_parts_weights_are_those_of_least_squares_and_never_negative(worth):
    rng = np.random.default_rng(6)
    parts = 2000 + 5 * rng.normal(size=(2, 300, 1))
    years = 0.4 * parts[0] + worth * parts[1] + 100 + rng.normal(size=(300, 1))
    centred = (parts - parts.mean(axis=1, keepdims=True))[:, :, 0].T
    expected, _ = optimize.nnls(centred, (years - years.mean())[:, 0])
    weights, shift, loss = fit_weighted_sum(
        parts, lambda found: ((found - years) ** 2).mean(), (0, 20)
    )
    np.testing.assert_allclose(weights, expected, atol=1e-3)
    errors = np.tensordot(weights, parts, 1) + shift - years
    assert (errors.mean(), (errors**2).mean()) == pytest.approx((0, loss), abs=1e-2)
