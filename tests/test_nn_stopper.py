import copy

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

torch = pytest.importorskip("torch")
nn = pytest.importorskip("earlyfit.nn")
layers, F = torch.nn, torch.nn.functional


def calibrated_logits(n_rows, n_classes, shift=0.0):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(n_rows, n_classes))
    logits[:, 0] += shift
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def log_loss(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def new_stopper():
    return nn.EarlyStopper(layers.Linear(1, 1))


@pytest.mark.parametrize("factor", [1e-3, 1, 500])
@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize("n_outputs", [1, 2, 6])
def test_temperature_matches_a_scalar_minimiser(n_outputs, shift, factor):
    logits, labels = calibrated_logits(3000, max(n_outputs, 2), shift)
    fit = minimize_scalar(lambda t: log_loss(logits / t, labels), bounds=(0.1, 10))
    given = factor * (np.diff(logits)[:, 0] if n_outputs == 1 else logits + 1e6)
    stopper = new_stopper()
    stopper.update(torch.tensor(given), labels, train_loss=0.5)
    assert stopper.temperature == pytest.approx(factor * fit.x, rel=0.01)
    best = stopper.best
    assert best.loss == pytest.approx(log_loss(factor * logits / best.temperature, labels))
    assert best.raw_loss == pytest.approx(log_loss(factor * logits, labels))


def test_overconfidence_alone_is_not_held_against_a_checkpoint():
    logits, labels = calibrated_logits(2000, 3)
    noisy = logits + 0.7 * np.random.default_rng(1).normal(size=logits.shape)
    stopper = new_stopper()
    for each in (noisy, 8 * logits):
        stopper.update(each, labels, train_loss=0.5)
    assert stopper.history[1].raw_loss > 2 * stopper.history[0].raw_loss
    assert stopper.best.time == 2


def test_waits_out_a_plateau_and_ends_a_converged_run():
    logits, labels = calibrated_logits(500, 3)
    stopper = new_stopper()
    for time in np.geomspace(1, 1000, 30):
        assert not stopper.update(0 * logits, labels, train_loss=np.log(3), time=time)
    for time in np.geomspace(1100, 1e5, 30):
        if stopper.update(logits, labels, train_loss=0.7, time=time):
            break
    assert (stopper.ended, stopper.best.time) == ("converged", 1100)
    assert 9 * 1100 <= time < 12 * 1100


@pytest.mark.parametrize("seed", range(3))
def test_stops_an_overfitting_net_and_restores_its_best_state(seed):
    torch.manual_seed(seed)
    X = torch.randn(3000, 20)
    y = torch.distributions.Categorical(logits=2 * X[:, :3]).sample()
    train, held, test = slice(200), slice(200, 600), slice(600, None)
    net = layers.Sequential(
        layers.Linear(20, 64), layers.BatchNorm1d(64), layers.ReLU(), layers.Linear(64, 3)
    )
    optimizer = torch.optim.SGD(net.parameters(), 0.2)
    stopper, states = nn.EarlyStopper(net), []
    for _ in range(1000):
        optimizer.zero_grad()
        loss = F.cross_entropy(net.train()(X[train]), y[train])
        loss.backward()
        optimizer.step()
        states.append(copy.deepcopy(net.state_dict()))
        if stopper.update(net.eval()(X[held]), y[held], train_loss=loss):
            break
    assert stopper.ended in {"interpolated", "overfitting"}
    last_loss = F.cross_entropy(net(X[test]), y[test]).item()
    temperature = stopper.restore()
    best = np.argmin([each.loss for each in stopper.history])
    assert best < len(states) - 1
    torch.testing.assert_close(net.state_dict(), states[best], rtol=0, atol=0)
    held_loss = F.cross_entropy(net(X[held]) / temperature, y[held]).item()
    assert held_loss == pytest.approx(stopper.best.loss, rel=1e-5)
    assert F.cross_entropy(net(X[test]) / temperature, y[test]).item() < last_loss


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.full(4, np.nan)}, "diverged"),
        ({"logits": np.ones((4, 2, 2))}, "logits has shape"),
        ({"labels": np.ones(4)}, "one class"),
        ({"labels": np.arange(4)}, "Use the labels"),
        ({"train_loss": np.nan}, "mean cross-entropy"),
        ({"time": 1}, "must rise"),
    ],
)
def test_bad_updates_are_refused_and_leave_the_best_alone(change, message):
    stopper = new_stopper()
    with pytest.raises(RuntimeError, match="update"):
        stopper.restore()
    good = {"logits": np.arange(4.0) - 1.5, "labels": np.array([-1, -1, 1, 1]), "train_loss": 0.1}
    stopper.update(**good)
    with pytest.raises(ValueError, match=message):
        stopper.update(**good | change)
    assert stopper.history == [stopper.best]
    assert 0 < stopper.restore() < 10
