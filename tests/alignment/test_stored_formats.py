"""Alignments that released versions stored still open, with the same maps and the same keys."""

import json

import numpy as np
import pytest

import conjax
from tests.conftest import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
VERSION_2_OUTPUTS = json.loads((FIXTURES / "alignment_v2_outputs.json").read_text())


@pytest.mark.parametrize("name", VERSION_2_OUTPUTS)
def test_a_version_2_file_gives_the_outputs_of_its_release(name):
    expected = VERSION_2_OUTPUTS[name]
    alignment = conjax.load_alignment(FIXTURES / f"alignment_v2_{name}.npz")
    maps = [alignment, *alignment.alternatives]
    np.testing.assert_allclose([h.forward(expected["x"]) for h in maps], expected["forward"], atol=1e-7)
    np.testing.assert_allclose([h.inverse(expected["y"]) for h in maps], expected["inverse"], atol=1e-7)
    assert alignment.to_dict() == expected["to_dict"]


@pytest.mark.parametrize("name", VERSION_2_OUTPUTS)
def test_saving_writes_the_keys_and_values_of_the_released_format(name, tmp_path):
    fixture_path = FIXTURES / f"alignment_v2_{name}.npz"
    conjax.load_alignment(fixture_path).save(tmp_path / "saved.npz")
    expected = dict(np.load(fixture_path))
    saved = dict(np.load(tmp_path / "saved.npz"))
    assert json.loads(saved.pop("header").item()) == json.loads(expected.pop("header").item())
    np.testing.assert_equal(saved, expected)


def test_a_version_1_file_still_opens(tmp_path):
    stored = conjax.load_alignment(FIXTURES / "alignment_v1.npz")
    assert (stored.verdict, stored.map, stored.a.samples) == ("conjugate", "flow", 1200)
    assert (stored.score, stored.a_to_b.floor) == pytest.approx((0.0275919726, 0.0299994273))
    np.testing.assert_allclose(stored.forward([0.5, 0.2]), [0.6681240272, 0.4028444468], atol=1e-8)
    np.testing.assert_allclose(stored.inverse([1.0, 0.0]), [-0.4506626883, 0.3006478246], atol=1e-8)
    assert stored.interval is None
    assert "floor 0.030" in str(stored)
    assert len(stored.plot().axes[2].lines) == 4

    stored.save(tmp_path / "again.npz")
    assert conjax.load_alignment(tmp_path / "again.npz").to_dict() == stored.to_dict()


def test_a_paired_version_1_file_reports_its_method(tmp_path):
    arrays = dict(np.load(FIXTURES / "alignment_v1.npz"))
    header = json.loads(arrays["header"].item())
    arrays["header"] = json.dumps({**header, "paired": True})
    np.savez(tmp_path / "paired.npz", **arrays)

    stored = conjax.load_alignment(tmp_path / "paired.npz")
    assert stored.matched == "rows"
    assert "flow map, paired" in str(stored)


@pytest.mark.parametrize(
    ("replaced_arrays", "message"),
    [
        pytest.param({"header": np.array([{}], object)}, "allow_pickle", id="pickled"),
        pytest.param({"header": '{"format": "conjax.alignment", "version": 3}'}, "version 3", id="newer"),
        pytest.param({"header": '{"format": "other", "version": 1}'}, "format is 'other'", id="foreign"),
        pytest.param({"stage0.matrix": np.eye(5)}, "cannot open", id="wrong shape"),
    ],
)
def test_a_file_with_invalid_content_is_rejected(replaced_arrays, message, tmp_path):
    arrays = dict(np.load(FIXTURES / "alignment_v2_flow.npz"))
    np.savez(tmp_path / "invalid.npz", **(arrays | replaced_arrays))
    with pytest.raises(ValueError, match=message):
        conjax.load_alignment(tmp_path / "invalid.npz")


def test_a_truncated_file_is_rejected(tmp_path):
    path = tmp_path / "truncated.npz"
    path.write_bytes((FIXTURES / "alignment_v2_flow.npz").read_bytes()[:2000])
    with pytest.raises(ValueError, match="not a zip"):
        conjax.load_alignment(path)
