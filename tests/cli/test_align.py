import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.io

import conjax
from conjax.cli import align
from tests.conftest import ROOT, build_command_line

PENDULUM = ROOT.parent / "shared/data/pendulum/SinglePendulumDataForParameterEstimation.mat"
SHEAR = np.array([[2.0, 1.5], [0.0, 0.5]])
TIME = np.arange(1200) * 0.1


def compute_van_der_pol_velocity(state, _):
    position, velocity = state
    return [velocity, 2 * (1 - position**2) * velocity - position]


CYCLE = scipy.integrate.odeint(compute_van_der_pol_velocity, [2.0, 0.0], TIME)


def run_align(*arguments):
    """Runs the command without `main`, so that its errors are raised."""
    parser = argparse.ArgumentParser()
    align.add_arguments(parser)
    return align.run_command(parser.parse_args([str(argument) for argument in arguments]))


def read_results(directory):
    return json.loads(Path(directory, "results.json").read_text())


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", CYCLE)
    np.savetxt("b.txt", np.c_[TIME, CYCLE @ SHEAR.T])
    pd.DataFrame(CYCLE, columns=["x", "y"]).assign(t=1000 * TIME).to_csv("ms.csv", index=False)


def test_results_are_written_and_replaced_only_with_overwrite(capsys):
    arguments = ["a.npy", "b.txt", "--time-column-b=0", "--paired", "--out=out"]
    assert run_align(*arguments) == 0
    output = capsys.readouterr().out
    assert "b.txt: 1 trial, 1,200 steps, 2 channels, dt 0.1" in output
    assert "\nconjugate" in output
    pair_results = read_results("out")
    assert pair_results["verdict"] == "conjugate"
    assert pair_results["score"] < 0.01
    alignment = conjax.load_alignment("out/alignment.npz")
    np.testing.assert_allclose(alignment.forward(CYCLE), CYCLE @ SHEAR.T, atol=1e-2)
    assert Path("out/alignment.png").read_bytes().startswith(b"\x89PNG")

    with pytest.raises(ValueError, match="--overwrite"):
        run_align(*arguments, "--seed=1")
    assert read_results("out") == pair_results

    Path("out/notes.txt").write_text("a user file")
    np.save("c.npy", np.stack([np.sin(2.9 * TIME), np.cos(2.9 * TIME)], axis=1))
    assert run_align("a.npy", "b.txt", "c.npy", *arguments[2:], "--map=affine", "--overwrite") == 0
    population_results = read_results("out")
    assert population_results["verdicts"][0][1] == "conjugate"
    assert population_results["verdict"] == population_results["verdicts"][0][2] != "conjugate"
    assert population_results["score"] == np.max(population_results["scores"])
    assert {path.name for path in Path("out").iterdir()} == {
        *population_results["written"],
        "results.json",
        "notes.txt",
    }
    assert len(population_results["written"]) == 7


@pytest.mark.parametrize("name", ["results.json", "alignment.npz", "config.json"])
def test_other_results_are_never_replaced(name):
    Path("run").mkdir()
    Path("run", name).write_text('{"format": "conjax.run"}')
    with pytest.raises(ValueError, match="choose another --out"):
        run_align("a.npy", "a.npy", "--out=run", "--overwrite")
    assert os.listdir("run") == [name]
    assert Path("run", name).read_text() == '{"format": "conjax.run"}'


def test_a_stride_multiplies_the_time_step(capsys):
    run_align("ms.csv", "b.txt", "--time-column-b=0", "--dt-a=0.1", "--stride=2", "--paired")
    output = capsys.readouterr().out
    assert output.count("600 steps, 2 channels, dt 0.2") == 2
    assert "\nconjugate" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.npy"], "at least two"),
        (["a.npy", "absent.csv"], r"absent\.csv: no such file"),
        (["a.npy", "b.txt"], r"b\.txt: column 0 .*--time-column-b=0.*--columns-b=all"),
        (["a.npy", "a.npy", "--stride-c=2"], "only 2 files"),
        (
            ["a.npy", "a.npy", "--channels-first", "--axes=time,channels"],
            "--channels-first-a or --axes-a=",
        ),
        (["a.npy", "a.npy", "--stride-b=2"], "strides differ"),
        (["ms.csv", "b.txt", "--time-column-b=0"], "units differ"),
        (["a.npy", "a.npy", "--out=b.txt/out"], "not a writable directory"),
        (["a.npy", "a.npy", "--out=gs://bucket/run"], "is a URL"),
        (["ms.csv", "a.npy", "--inputs-a=u"], "no column is 'u'"),
    ],
)
def test_an_invalid_command_names_its_correction(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_align(*arguments)


def test_inputs_conditions_and_options_are_passed_to_pairwise(monkeypatch, capsys):
    class PairwiseCalled(Exception):
        pass

    def capture_arguments(recordings, **options):
        raise PairwiseCalled(recordings, options)

    monkeypatch.setattr(conjax, "pairwise", capture_arguments)
    inputs = np.sin(TIME)
    table = pd.DataFrame(CYCLE, columns=["x", "y"]).assign(u=inputs, trial=np.repeat([0, 1, 2], 400))
    table.assign(target=np.repeat(["3", "", "4"], 400)).to_csv("driven.csv", index=False)
    np.savez("driven.npz", x=CYCLE.reshape(3, 400, 2), force=inputs.reshape(3, 400), side=[3.0, 4.0, 4.0])
    arguments = ["driven.csv", "driven.npz", "--inputs=u", "--inputs-b=force", "--conditions-b=side"]
    for flags, expected in [
        ([], {"rank": None, "tolerance": None}),
        (["--rank=2", "--tolerance=0"], {"rank": 2, "tolerance": 0}),
    ]:
        with pytest.raises(PairwiseCalled) as raised:
            run_align(*arguments, *flags)
        (a, b), options = raised.value.args
        assert {name: options[name] for name in expected} == expected
    assert (a.conditions, b.conditions) == ([3, None, 4], [3, 4, 4])
    np.testing.assert_allclose([a.inputs, b.inputs], [inputs.reshape(3, 400, 1)] * 2)
    output = capsys.readouterr().out
    assert "2 channels, 1 input, 2 conditions, 1 unlabelled trial\n" in output
    assert "states: x, y; trials: trial; inputs: u; conditions: target" in output


def test_the_files_are_written_even_if_stdout_is_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = build_command_line("align", "a.npy", "a.npy", "a.npy", "--paired", "--out=out")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run(command, stdout=writer, stderr=writer, env=environment, check=False)
    os.close(writer)
    assert read_results("out")["verdict"] == "conjugate"


@pytest.mark.skipif(not PENDULUM.exists(), reason="needs the shared pendulum data")
def test_the_shear_of_a_real_pendulum_is_recovered_unpaired():
    trials = scipy.io.loadmat(PENDULUM)["Y_id"].ravel()
    np.savez("sheared.npz", *(trial.T @ SHEAR.T for trial in trials))
    run_align(f"{PENDULUM}:Y_id", "sheared.npz:arr_*", "--out=out")
    results = read_results("out")
    assert results["verdict"] == "conjugate"
    error = min(np.linalg.norm(sign * np.array(results["matrix"]) - SHEAR) for sign in (1, -1))
    assert error < 0.01 * np.linalg.norm(SHEAR)


def test_help_loads_no_numerical_library():
    script = "import sys, conjax.cli.align; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0
