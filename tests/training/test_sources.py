import numpy as np
import pytest

from tests.conftest import build_smoke_config
from tests.training.helpers import create_context


def test_a_fixed_training_set_is_shared_by_both_models_and_has_the_requested_noise():
    def create_source(noise):
        config = build_smoke_config(data__samples=500, data__noise=noise, data__observation="identity")
        return create_context(config).dataset.source

    clean = create_source(0.0)
    noisy = create_source(0.1)
    window_length = 17
    assert noisy.series.a.shape == (500, 3)
    assert noisy.starts.max() == 500 - window_length
    np.testing.assert_allclose(noisy.series.a, noisy.series.b, atol=1e-5)
    assert np.std(noisy.series.a - clean.series.a) == pytest.approx(0.1, rel=0.1)
