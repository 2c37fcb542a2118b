import json
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from earlyfit._cli import app
from earlyfit._lab.command import EXPERIMENTS


def lab(*arguments):
    return CliRunner().invoke(app, ["lab", *map(str, arguments)])


@pytest.fixture
def run(tmp_path):
    """Run an experiment, and return its summary and its curves."""

    def numbers(name, n, d, seed=0):
        folder = tmp_path / "new" / "folder"
        result = lab(name, "--samples", n, "--features", d, "--seed", seed, "--output", folder)
        assert result.exit_code == 0, result.output
        assert imread(folder / f"{name}.png").std() > 0.05
        text = (folder / f"{name}.json").read_text(encoding="utf-8")
        record = json.loads(text, parse_constant=pytest.fail)
        assert (record["seed"], record["samples"], record["features"]) == (seed, n, d)
        assert all(key in result.output for key in record["summary"])
        return record["summary"], {key: np.array(v, float) for key, v in record["curves"].items()}

    return numbers


def test_the_list_names_every_experiment():
    assert set(EXPERIMENTS) <= set(lab().output.split())


def test_early_stopping_beats_the_limit(run):
    summary, curves = run("early-stopping", 100, 200)
    for stop in ("at the oracle stop", "of EarlyStopClassifier"):
        assert summary[f"excess risk {stop}"] < curves["excess risk"][-1] / 10
        assert summary[f"calibration error {stop}"] < summary["calibration error in the limit"] / 2
    assert curves["excess risk"][-1] == pytest.approx(curves["risk asymptote"][-1], rel=0.2)


def test_more_data_help_all_but_the_maximum_margin(run):
    _, curves = run("sample-size", 80, 80)
    for name in ("EarlyStopClassifier", "oracle stop", "ridge, tuned on 5 folds"):
        risk = curves[f"excess risk, {name}"]
        assert risk[-1] < min(risk[0], curves["excess risk, maximum margin"][-1] / 3)


def test_descent_stays_near_ridge_and_meets_it_only_if_the_support_spans(run):
    summary, _ = run("descent-and-ridge", 20, 40)
    assert summary["largest relative distance"] < 2**-0.5 < summary["least cosine"]
    assert summary["final distance, three points"] < 0.03
    assert summary["final distance, two points"] > 2.5


def test_margin_gaps_lie_under_their_bounds_and_in_order(run):
    summary, curves = run("margin-rates", 20, 40)
    methods = "accelerated", "normalized", "flow"
    assert all((curves[f"gap, {method}"] <= curves[f"bound, {method}"]).all() for method in methods)
    assert (np.diff([summary[f"final gap, {method}"] for method in methods]) > 0).all()


def test_double_descent_peaks_where_the_fit_becomes_exact(run):
    summary, curves = run("double-descent", 20, 30)
    assert summary["final distance to the minimum norm"] < 1e-4
    assert curves["distance from a random start"][-1] > 1e-2
    assert abs(summary["random features at the peak"] - 20) <= 1
    assert curves["mean error"][-1] == pytest.approx(curves["exact error"][-1], rel=0.2)


def test_random_labels_are_fitted_but_not_learned_and_the_seed_decides_the_data(run):
    summary, _ = run("random-labels", 50, 100)
    assert summary["final training error, random labels"] == 0
    assert summary["final test error, random labels"] == pytest.approx(0.5)
    assert summary["final test error, true labels"] < 0.1
    assert run("random-labels", 50, 100)[0] == summary != run("random-labels", 50, 100, seed=1)[0]


def test_a_relu_network_widens_its_margin_and_keeps_its_balance(run):
    pytest.importorskip("torch")
    summary, curves = run("relu-network", 20, 3)
    fitted = curves["smoothed margin"][curves["smoothed margin"] > 0]
    assert len(fitted) > 10
    assert (np.diff(fitted) > -1e-3 * fitted[-1]).all()
    assert (
        summary["largest drift of a difference"] < summary["least growth of a squared norm"] / 1e3
    )


def test_a_small_start_recovers_a_sparse_truth(run):
    summary, _ = run("lazy-to-rich", 20, 30)
    assert summary["error from the smallest start"] < summary["error from the largest start"] / 100
    assert summary["largest gap between flow and closed form"] < 1e-6


def test_without_torch_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    for module in [module for module in sys.modules if module.startswith("earlyfit._lab.")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "torch", None)
    result = lab("relu-network", "--output", tmp_path)
    assert result.exit_code == 1
    assert 'pip install ".[torch]"' in result.output


def test_bad_input_says_what_to_change(tmp_path):
    assert "early-stopping" in lab("unknown").output
    result = lab("random-labels", "--features", 5, "--output", tmp_path)
    assert result.exit_code == 1
    assert "--features 200 or more" in result.output
