"""`pairwise` prepares each system once, and agrees with `align`."""

import json

import numpy as np
from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems
from conjax.alignment import preparation


def test_pairwise_prepares_each_system_once_and_agrees_with_align(monkeypatch, tmp_path, capsys):
    prepared_names = []
    prepare_system = preparation.prepare_system

    def record_and_prepare(name, *arguments):
        prepared_names.append(name)
        return prepare_system(name, *arguments)

    monkeypatch.setattr(preparation, "prepare_system", record_and_prepare)
    names = ["a", "$\\broken{$", "noise"]
    recordings = [
        systems.simulate_henon(default_rng(0), 800),
        2 * systems.simulate_henon(default_rng(1), 800),
        default_rng(0).normal(size=(400, 2)),
    ]
    table = conjax.pairwise(recordings, names=names, map="affine", workers=1)
    assert prepared_names == names
    assert "3/3" in capsys.readouterr().err

    assert table.verdicts[0].tolist() == ["conjugate", "conjugate", "different"]
    np.testing.assert_array_equal(table.scores, table.scores.T)
    assert table.scores[0, 2] == conjax.align(recordings[0], recordings[2], map="affine").score
    assert table.scores[0, 2] > table.scores[0, 1]

    # The two conjugate systems are adjacent, so the noise is not in the middle.
    assert table.order[1] != 2
    tick_labels = table.plot(tmp_path / "scores.png").axes[0].get_yticklabels()
    assert [label.get_text() for label in tick_labels] == [names[index] for index in table.order]
    assert json.loads(json.dumps(table.to_dict()))["names"] == names
