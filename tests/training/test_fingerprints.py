import dataclasses
import json
import runpy
import shutil

import jax
import numpy as np
import pytest

import conjax
from conjax.config.loading import resolve_object
from conjax.models.base import Network
from conjax.models.rssm import RSSM
from conjax.storage.workdir import find_changed_fingerprints, lock_work_directory
from conjax.systems import SYSTEMS
from conjax.training.fingerprints import fingerprint_model_code, fingerprint_system
from tests.conftest import NO_TWINS_OR_FIGURES, ROOT, build_smoke_config

EXAMPLE_PATH = ROOT / "examples" / "own_model_and_system.py"
SHORT_RUN = {"train__steps": 50, **NO_TWINS_OR_FIGURES}
# What released versions stored for the example: three rows for its model, and two for its system.
STORED_FINGERPRINTS = [
    [2.42248, 1.5303, -0.602, 0.15571],
    [3.0026, 1.51691, 0.49802, 3.41981],
    [1.31514, -0.48818, -1.25075, -1.58099],
    [3.19094, 5.38916, 1.19794, -1.09964],
    [6.56401, -2.29952, 3.49925, 1.91104],
]


def fingerprint_module(module):
    return fingerprint_model_code(Network.init(module, jax.random.key(0)))


def find_changes(directory, stored_fingerprints, current_fingerprints):
    with lock_work_directory(directory, "run", {}, stored_fingerprints):
        return find_changed_fingerprints(directory, current_fingerprints)


def test_fingerprints_equal_those_that_released_versions_stored():
    example = runpy.run_path(str(EXAMPLE_PATH))
    model_fingerprint = fingerprint_module(example["LeakyRNN"](2, 16))
    system_fingerprint = fingerprint_system(example["DUFFING"])["data.system"]
    np.testing.assert_allclose(model_fingerprint + system_fingerprint[:2], STORED_FINGERPRINTS, atol=2e-5)


@pytest.mark.parametrize(
    "change",
    [{"dt": 0.021}, {"burn_in": 0}, {"field": SYSTEMS["rossler"].field}, {"start": SYSTEMS["rossler"].start}],
)
def test_a_change_to_any_part_of_a_system_is_detected(change, tmp_path):
    original = fingerprint_system(SYSTEMS["lorenz"])
    changed = fingerprint_system(dataclasses.replace(SYSTEMS["lorenz"], **change))
    assert find_changes(tmp_path, original, changed) == ["data.system"]


@pytest.mark.parametrize("name", ["lorenz", "pendulum_driven"])
def test_another_random_stream_is_not_a_change_to_a_system(name, tmp_path):
    original = fingerprint_system(SYSTEMS[name])
    with jax.threefry_partitionable(False):
        with_other_stream = fingerprint_system(SYSTEMS[name])
    assert with_other_stream != original
    assert not find_changes(tmp_path, original, with_other_stream)


def test_a_change_that_affects_only_training_is_detected(tmp_path):
    class DoubledLossRSSM(RSSM):
        def infer(self, *arguments):
            z, loss = super().infer(*arguments)
            return z, 2 * loss

    original = {"code": fingerprint_module(RSSM(2, 8, 1))}
    changed = {"code": fingerprint_module(DoubledLossRSSM(2, 8, 1))}
    assert find_changes(tmp_path, original, changed) == ["code"]


def test_rounding_errors_and_unchanged_nans_are_not_changes(tmp_path):
    original = [[2.0, 1e-9, -1.0, 0.5], [np.nan] * 4]
    rounded = np.add(original, 1e-5).tolist()
    without_nans = np.nan_to_num(original).tolist()
    assert not find_changes(tmp_path, {"code": original}, {"code": rounded})
    assert find_changes(tmp_path, {"code": original}, {"code": without_nans}) == ["code"]


@pytest.mark.experiment
def test_edited_code_is_rejected_by_train_study_and_load_run(tmp_path):
    source_code = EXAMPLE_PATH.read_text()
    path = tmp_path / "user_code.py"
    path.write_text(source_code)
    model_spec = f"{path}:LeakyRNN"
    config = conjax.study_config([conjax.Comparison("custom", [conjax.Arm("custom")], 2, ["pairing"])])
    config.run = build_smoke_config(
        seed=100, model__a=model_spec, data__system=f"{path}:DUFFING", **SHORT_RUN
    )
    config.max_seeds = 1
    conjax.study(config, tmp_path / "study", progress=False)
    (run_directory,) = (tmp_path / "study" / "runs").iterdir()

    def load_with_current_code():
        return conjax.load_run(run_directory, modules=[resolve_object("model.a", model_spec, {})])

    edits = {"data.system": ("0.1 * x", "0.2 * x"), "model.a": ("0.5 * z", "0.45 * z")}
    for field, edit in edits.items():
        path.write_text(source_code.replace(*edit))
        with pytest.raises(ValueError, match=f"{field} .* has been changed"):
            conjax.train(config.run, run_directory)
        for seed_count in (1, 2):
            config.max_seeds = seed_count
            with pytest.raises(ValueError, match=f"{field} .* has been changed"):
                conjax.study(config, tmp_path / "study", progress=False)
    assert list(run_directory.parent.iterdir()) == [run_directory]
    with pytest.raises(ValueError, match="LeakyRNN computes other outputs"):
        load_with_current_code()

    # An edit that does not change the outputs is accepted.
    path.write_text(source_code.replace("0.5 * z", "z / 2") + "# An equivalent model.\n")
    assert conjax.train(config.run, run_directory) == load_with_current_code().results

    # Removing the fingerprints from the manifest disables the check.
    path.write_text(source_code.replace(*edits["model.a"]))
    manifest_path = run_directory / "config.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["fingerprints"]
    manifest_path.write_text(json.dumps(manifest))
    assert load_with_current_code().results["steps"] == 50


@pytest.mark.experiment
def test_a_replaced_frozen_model_is_rejected(smoke_run, tmp_path):
    source_directory = shutil.copytree(smoke_run, tmp_path / "source")
    config = build_smoke_config(model__frozen=str(source_directory), model__b="lstm", **SHORT_RUN)
    conjax.train(config, tmp_path / "run", progress=False)

    shutil.rmtree(source_directory)
    conjax.train(build_smoke_config(**SHORT_RUN), source_directory, progress=False)
    with pytest.raises(ValueError, match=r"model\.frozen .* has been changed"):
        conjax.train(config, tmp_path / "run")
