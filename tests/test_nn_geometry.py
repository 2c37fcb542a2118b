import copy
import math
from decimal import Decimal, localcontext
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
nn = pytest.importorskip("earlyfit.nn")
layers, F = torch.nn, torch.nn.functional
LOSSES = ["logistic", "exponential"]
# The shortest w with Zw >= 1 is (1, 2), with multipliers (1, 4, 0).
Z = torch.tensor([[1, 0], [0, 0.5], [0.6, 0.8]], dtype=torch.float64)
ONES = torch.ones(3)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def chain(*widths, activation=layers.ReLU, bias=False):
    parts = [(layers.Linear(*pair, bias=bias), activation()) for pair in pairwise(widths)]
    return layers.Sequential(*[each for part in parts for each in part][:-1]).double()


def linear(*matrices):
    net = layers.Sequential(*(layers.Linear(1, 1, bias=False) for _ in matrices))
    for layer, matrix in zip(net, matrices, strict=True):
        layer.weight.data = torch.tensor(np.array(matrix, float))
    return net


def data(n_outputs, n_rows=12):
    return torch.randn(n_rows, 5).double(), torch.arange(n_rows) % max(n_outputs, 2)


def summed_loss(outputs, labels, loss):
    if outputs.shape[1] == 1:
        outputs = F.pad(outputs, (1, 0))
    rivals = 1 - F.one_hot(labels, outputs.shape[1])
    odds = ((outputs - outputs.gather(1, labels[:, None])).exp() * rivals).sum(1)
    return (odds.log1p() if loss == "logistic" else odds).sum()


def descend(net, value, step_size):
    net.zero_grad()
    value.backward()
    for weight in net.parameters():
        weight.data -= step_size * weight.grad


def small_steps(net, X, labels, loss, size=0.2):
    """Follow the flow of a net of degree 2, whose curvature is about its loss times |w|²."""
    for step in range(600):
        value = summed_loss(net(X), labels, loss)
        square = sum(weight.square().sum().item() for weight in net.parameters())
        descend(net, value, 0.05 if value > 0.5 else size / (value.item() * square))
        if step % 20 == 0:
            yield


class Apply(layers.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("depth", [1, 2, 5])
def test_degree_is_the_depth(depth, dtype):
    net = chain(5, *[16] * depth, activation=layers.LeakyReLU).to(dtype)
    assert nn.homogeneity_degree(net, data(1)[0].numpy()) == depth


def test_degree_of_other_architectures():
    X = data(1, 100)[0]
    assert nn.homogeneity_degree(chain(5, 9, 1, activation=lambda: Apply(torch.square)), X) == 3
    power = chain(5, 9, 1, activation=lambda: Apply(lambda x: x.abs() ** 1.5))
    assert nn.homogeneity_degree(power, X) == pytest.approx(2.5)
    net = chain(5, 9, 9, 9, 1)
    net[0].requires_grad_(False)
    net[4].weight = net[2].weight
    layers.init.zeros_(net[6].weight)
    assert nn.homogeneity_degree(net, X) == 3
    images = layers.Sequential(
        layers.Conv2d(1, 3, 3), layers.MaxPool2d(2), layers.Flatten(), layers.Linear(12, 2, False)
    )
    assert nn.homogeneity_degree(images, torch.randn(4, 1, 6, 6)) == 2
    words = layers.Sequential(layers.EmbeddingBag(9, 4), layers.Linear(4, 2, bias=False))
    assert nn.homogeneity_degree(words, torch.randint(9, (6, 3))) == 2


def test_no_degree_even_where_the_present_weights_hide_it():
    X = data(1)[0]
    biased, small = chain(5, 9, 1, bias=True), chain(5, 9, 1, activation=layers.Tanh)
    layers.init.zeros_(biased[2].bias)
    small[0].weight.data *= 1e-9
    with pytest.raises(nn.NotHomogeneousError, match=r"bias=False for 2\.bias\."):
        nn.margins(biased, X, torch.ones(12))
    with pytest.raises(nn.NotHomogeneousError, match="activation other than"):
        nn.homogeneity_degree(small, X)
    with pytest.raises(nn.NotHomogeneousError, match="no positive degree"):
        nn.homogeneity_degree(chain(5, 3).append(Apply(F.normalize)), X)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_outputs", [1, 2, 4])
@pytest.mark.parametrize("scale", [0.01, 1, 30, 900, -900])
def test_margins_match_long_decimals(scale, n_outputs, loss):
    weight = np.random.default_rng(0).normal(size=(n_outputs, 5))
    X = data(n_outputs)[0].numpy()
    scores = np.pad(X @ weight.T, ((0, 0), (int(n_outputs == 1), 0)))
    labels = scores.argmax(axis=1)
    leads = [scale * np.delete(row[y] - row, y) for row, y in zip(scores, labels, strict=True)]
    with localcontext(prec=250):
        odds = [sum(Decimal(-lead).exp() for lead in row) for row in leads]
        # The product of (1 + odds), less 1, without cancellation.
        product = Decimal(0)
        for each in odds:
            product += each + product * each
        smoothed = -float((product if loss == "logistic" else sum(odds)).ln())
    net, norm = linear(scale * weight), abs(scale) * np.linalg.norm(weight)
    found = nn.margins(net, X, labels, loss=loss, batch_size=5)
    assert_allclose([found.normalized, found.smoothed], np.array([np.min(leads), smoothed]) / norm)
    assert found.smoothed - 1e-12 <= found.normalized <= found.upper_bound
    if abs(scale) <= 1:
        total = summed_loss(net(torch.tensor(X)), torch.tensor(labels), loss).item()
        assert found.log_loss == pytest.approx(math.log(total))


@pytest.mark.parametrize("loss", LOSSES)
def test_upper_bound_is_met_by_equal_leads(loss):
    found = nn.margins(linear(2 * np.eye(3)), np.eye(3), np.arange(3), loss=loss)
    assert found.upper_bound == pytest.approx(found.normalized)
    assert found.normalized == pytest.approx(3**-0.5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_smoothed_margin_rises_under_small_steps(n_outputs, loss):
    net, (X, labels) = chain(5, 30, n_outputs), data(n_outputs, 8)
    smoothed = [
        nn.margins(net, X, labels, loss=loss, degree=2).smoothed
        for _ in small_steps(net, X, labels, loss)
    ]
    fitted = np.array(smoothed) > 0
    assert fitted.sum() >= 10
    assert (np.diff(smoothed)[fitted[:-1]] > 0).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_descent_takes_a_deep_linear_net_towards_the_kkt_point(loss):
    net, labels = chain(2, 4, 1, activation=layers.Identity), ONES.long()
    found = [
        nn.kkt_residual(net, Z, labels, loss=loss) for _ in small_steps(net, Z, labels, loss, 1)
    ]
    assert found[-1].residual < min(found[5].residual / 2, 0.05)
    # Two balanced layers of norm r, with r² = √5, divide the multipliers by r².
    assert_allclose(found[-1].multipliers * 5**0.5, [1, 4, 0], atol=0.2)


@pytest.mark.parametrize("scale", [0.1, 1, 1e4])
def test_kkt_point_of_linear_and_deep_linear_nets(scale):
    best = np.array([[1.0, 2.0]])
    found = nn.kkt_residual(linear(scale * best), Z, ONES, refit=True)
    assert found.residual < 1e-12
    assert_allclose(found.multipliers, [1, 4, 0], atol=1e-10)
    # Three balanced layers of norm r, whose product is (1, 2), divide the multipliers by r⁴.
    r = 5 ** (1 / 6)
    deep = linear(scale * best / r**2, [[scale * r]], [[scale * r]])
    found = nn.kkt_residual(deep, Z, ONES, refit=True)
    assert found.residual < 1e-12
    assert_allclose(found.multipliers, np.array([1, 4, 0]) / r**4, atol=1e-10)
    unbalanced = linear(scale * best, [[scale]])
    assert nn.kkt_residual(unbalanced, Z, ONES, refit=True).residual > 0.1


@pytest.mark.parametrize("loss", LOSSES)
def test_kkt_with_the_multipliers_of_a_loss_that_underflows(loss):
    # The flow's limit: the first two rows' losses are as 1 to 4.
    net = linear([[1e8 + math.log(4), 2e8]])
    found = nn.kkt_residual(net, Z, ONES, loss=loss)
    assert found.residual < 1e-7
    assert_allclose(found.multipliers, [1, 4, 0], atol=1e-6)
    wrong = nn.kkt_residual(net, Z, np.array([1, 1, -1]), loss=loss)
    assert wrong.residual == math.inf
    assert np.isnan(wrong.multipliers).all()


@pytest.mark.parametrize("refit", [False, True])
def test_kkt_point_with_three_classes(refit):
    found = nn.kkt_residual(linear(7 * (np.eye(3) - 1 / 3)), np.eye(3), np.arange(3), refit=refit)
    assert found.residual < 1e-12
    assert_allclose(found.multipliers, (1 - np.eye(3)) / 3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_stationarity_is_the_sine_of_the_angle_to_the_gradient(n_outputs, loss):
    net, X = chain(5, 9, n_outputs), data(n_outputs)[0]
    labels = F.pad(net(X), (int(n_outputs == 1), 0)).argmax(1)
    gradient = torch.autograd.grad(summed_loss(net(X), labels, loss), list(net.parameters()))
    flat = layers.utils.parameters_to_vector
    cosine = F.cosine_similarity(flat(gradient), flat(net.parameters()), 0).item()
    found = nn.kkt_residual(net, X, labels, loss=loss, batch_size=5)
    assert found.stationarity == pytest.approx(math.sqrt(1 - cosine**2))
    assert nn.kkt_residual(net, X, labels, refit=True).residual < found.residual


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "activation", [layers.Identity, layers.ReLU, layers.LeakyReLU, layers.Tanh]
)
def test_a_step_moves_the_gaps_by_exactly_the_drift(activation, bias):
    net, (X, labels) = chain(5, 7, 6, 3, activation=activation, bias=bias), data(3)
    before = nn.layer_balance(net)
    assert_allclose(before.squared_norms, [each.weight.norm().item() ** 2 for each in net[::2]])
    descend(net, summed_loss(net(X), labels, "logistic"), 0.5)
    error = nn.layer_balance(net).gaps - before.gaps - nn.balance_drift(net, 0.5)
    assert (np.abs(error).max() < 1e-12) == (activation is not layers.Tanh)


def test_linearization_of_a_deep_linear_net():
    A, B, dA, dB = np.random.default_rng(0).normal(size=(4, 5, 5))
    net, X = linear(A, B), data(1)[0].numpy()
    start = nn.Linearization(net, batch_size=5)
    assert start.distance(X) == (0, 0, 0)
    elsewhere = start.distance(X, at=linear(A + dA, B + dB))
    net[0].weight.data += torch.tensor(dA)
    net[1].weight.data += torch.tensor(dB)
    assert_allclose(start.outputs(X), X @ (B @ A + dB @ A + B @ dA).T)
    remainder, change = X @ (dB @ dA).T, X @ ((B + dB) @ (A + dA) - B @ A).T
    norm = np.linalg.norm
    expected = (
        np.abs(remainder).max(),
        norm(remainder) / norm(change),
        norm([dA, dB]) / norm([A, B]),
    )
    assert_allclose([start.distance(X), elsewhere], [expected, expected])


@pytest.mark.parametrize(
    "build",
    [
        lambda: layers.Sequential(layers.LSTM(4, 4, batch_first=True), Apply(lambda x: x[0])),
        lambda: layers.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_remainder_of_a_smooth_net_is_of_second_order(build, dtype):
    net, X = build().to(dtype), torch.randn(6, 3, 4)
    start, largest = nn.Linearization(net), []
    for size in (0.02, 0.01):
        torch.manual_seed(1)
        moved = copy.deepcopy(net)
        for weight in moved.parameters():
            weight.data += size * torch.randn_like(weight)
        largest.append(start.distance(X, at=moved).largest)
    assert largest[0] / largest[1] == pytest.approx(4, rel=0.1)


def test_basic_inequality_needs_the_remainder_and_holds_with_it():
    # Descent stays at the saddle at 0, while the reference fits every row.
    net, reference = linear([[0, 0]], [[0]]), linear([[1, 2]], [[2]])
    at_saddle, at_reference = (F.softplus(-each(Z)).mean().item() for each in (net, reference))
    remainder = nn.Linearization(net).distance(Z, at=reference).largest
    assert remainder == pytest.approx(4.4)
    assert at_reference < at_saddle <= at_reference + remainder


class Restless(layers.Module):
    """Changes its input, its buffer and the random state at every call."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        torch.rand(1, device=x.device)
        return x.mul_(2)


DEVICES = ["cpu", *([torch.accelerator.current_accelerator()] * torch.accelerator.is_available())]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_nothing_disturbs_the_module(context, device):
    norm = layers.BatchNorm1d(5, affine=False)
    net = layers.Sequential(Restless(), norm, layers.Dropout(), *chain(5, 9, 3)).float().to(device)
    twice = layers.Linear(3, 3, bias=False, device=device)
    net.extend([twice, twice, net[0]])
    net[3].eval()
    X, labels = data(3)
    X = X.float().to(device)
    F.cross_entropy(net(X.clone()), labels.to(device)).backward()
    norm.reset_running_stats()
    weights = list(net.parameters())

    def state():
        tensors = [X, torch.get_rng_state(), *net.buffers(), *weights, *(w.grad for w in weights)]
        modes = [each.training for each in net.modules()]
        return [each.tolist() for each in tensors], modes, list(map(id, net.parameters()))

    before = state()
    with context():
        assert nn.margins(net, X, labels) == nn.margins(net, X, labels)
        for refit in (False, True):
            assert 0 < nn.kkt_residual(net, X, labels, refit=refit).stationarity <= 1
        nn.layer_balance(net)
        nn.balance_drift(net, 0.1)
        assert nn.Linearization(net).distance(X).largest == 0
        nn.EarlyStopper(net).update(X[:, :3], labels, train_loss=1)
        with pytest.raises(RuntimeError):
            nn.margins(net, X[:, :2], labels)
    assert state() == before
    optimizer = torch.optim.SGD(weights, 0.1)
    net(X).sum().backward()
    optimizer.step()
    assert weights[0].tolist() not in before[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: nn.margins(net, Z, ONES[:2]), "one class per row"),
        (lambda net: nn.margins(net, Z, 2 * ONES), "0 and 1, or -1 and 1"),
        (lambda net: nn.margins(net, Z, ONES, loss="hinge"), "'logistic' or 'exponential'"),
        (lambda net: nn.margins(net, Z, ONES, degree=0), "positive number"),
        (lambda net: nn.margins(net, Z, ONES, batch_size=0), "1 or more"),
        (lambda net: nn.margins(net, Z[:0], ONES[:0]), "no rows"),
        (lambda net: nn.margins(net, [Z], ONES), "one tensor or array"),
        (lambda net: nn.margins(net, Z / 0, ONES, degree=1), "not finite"),
        (lambda net: nn.margins(net, 0 * Z, ONES), "not all zero"),
        (lambda net: nn.margins(linear([[0, 0]]), Z, ONES), "no direction"),
        (lambda net: nn.margins(net.requires_grad_(False), Z, ONES), "no trainable"),
        (lambda net: nn.margins(layers.LazyLinear(1), Z, ONES), "Run it once"),
        (lambda net: nn.margins(net.append(Apply(lambda x: (x,))), Z, ONES), "returns a tuple"),
        (lambda net: nn.margins(net.append(Apply(torch.t)), Z, ONES), "first axis"),
        (lambda net: nn.layer_balance(net), "two or more"),
        (lambda net: nn.balance_drift(chain(2, 2, 1), 1), "backward"),
        (lambda net: nn.Linearization(net).distance(Z, at=chain(2, 2)), "differ in name"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(linear([[1, 2]]))


@pytest.mark.parametrize("store", [torch.clone, torch.Tensor.numpy])
def test_large_inputs_do_not_hide_a_bias(store):
    X = store(1e6 * torch.randn(20, 4))
    first = layers.Linear(4, 8), layers.ReLU()
    assert nn.homogeneity_degree(layers.Sequential(*first, layers.Linear(8, 2, False)), X) == 2
    with pytest.raises(nn.NotHomogeneousError):
        nn.homogeneity_degree(layers.Sequential(*first, layers.Linear(8, 2)), X)
