import jax
import numpy as np

import conjax
from conjax.experiments import job
from tests.conftest import build_smoke_config


def test_early_stopping_keeps_the_best_conjugate_pair_and_the_best_of_each_twin(tmp_path, monkeypatch):
    # The losses of A and B after each of four calls.
    losses = {
        "joint": iter([(5, 5), (1, 4), (4, 2), (3, 3)]),
        "twins": iter([(1, 5), (2, 4), (3, 1), (4, 2)]),
    }
    validated_pairs = {"joint": [], "twins": []}

    def get_next_losses(pair, batch):
        variant_name = "twins" if pair.h is None else "joint"
        validated_pairs[variant_name].append(pair)
        return np.array(next(losses[variant_name]), np.float32)

    monkeypatch.setattr(job, "compute_validation_losses", get_next_losses)
    config = build_smoke_config(train__steps=200, train__early_stopping=True, report__figures=False)
    conjax.train(config, tmp_path, progress=False)

    run = conjax.load_run(tmp_path)
    stored = (run.a.network, run.b.network, run.h, run.twins[0].network, run.twins[1].network)
    expected = (*validated_pairs["joint"][1], validated_pairs["twins"][0].a, validated_pairs["twins"][2].b)
    jax.tree.map(np.testing.assert_array_equal, stored, expected)
