"""Products that a large operator divides among threads."""

import numpy as np
import pytest
from scipy import sparse

from convexlearn.features.operators import Sparse


@pytest.mark.parametrize("crowded_column", [0, 150, 299])
def test_a_large_sparse_product_is_that_of_the_dense_matrix(crowded_column):
    random = np.random.default_rng(crowded_column)
    values = random.normal(size=(8000, 300)) * (random.random((8000, 300)) < 0.2)
    values[:, [1, 298]] = 0.0
    values[:, crowded_column] = 1.0
    alpha = random.normal(size=16_000)[::2]
    product = Sparse(sparse.csc_array(values)).adjoint(alpha)
    np.testing.assert_allclose(product, alpha @ values, atol=1e-10)
