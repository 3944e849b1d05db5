import copy
import pickle

import numpy as np
import pytest
import torch
from ood_cases import images, small_cnn
from scipy import special
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb

X, HELD, NEW = images(300), images(90, 1), images(40, 2) * 1.5
NET = small_cnn()
EXACT = copy.deepcopy(NET).double().eval()
BODY, HEAD = EXACT[:-1], EXACT[-1]


def fitted(detector, net=EXACT, x=X, y=None):
    return eb.ood.fit(net, x, y, detector=detector, held_out=HELD)


def tensor(x):
    return torch.tensor(x, dtype=torch.float64)


def moved(x, objective, step):
    x = tensor(x).requires_grad_()
    return (x + step * torch.autograd.grad(objective(x).sum(), x)[0].sign()).detach()


def scaled(z, k, *, prune=False):
    top = z.topk(k).indices
    factor = (z.sum(1) / z.gather(1, top).sum(1)).exp()[:, None]
    return z * factor * (torch.zeros_like(z).scatter(1, top, 1) if prune else 1)


SHAPED = {
    "": lambda z: z,
    "+react": lambda z: z.clamp(max=np.quantile(BODY(tensor(X)).detach(), 0.9)),
    "+scale": lambda z: scaled(z, 3),
    "+ash_s": lambda z: scaled(z, 2, prune=True),
    "+ash_p": lambda z: z * (z >= z.topk(8).values[:, -1:]),
    "+ash_b": lambda z: (z >= z.topk(7).values[:, -1:]) * z.sum(1, keepdim=True) / 7,
}


@pytest.mark.parametrize("shaping", SHAPED)
def test_odin_steps_along_the_gradient_of_the_shaped_network(shaping):
    def log_p(x):
        return (HEAD(SHAPED[shaping](BODY(x))) / 1000).log_softmax(1).max(1).values

    expected = -special.logit(log_p(moved(NEW, log_p, 0.05)).exp().detach().numpy())
    found = fitted(f"odin(epsilon=0.05){shaping}").score(NEW)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["mahalanobis", "rmds", "mahalanobis++", "rmds++"])
def test_a_gaussian_score_moves_the_input_down_its_own_gradient(name):
    def features(x):
        return nn.functional.normalize(BODY(x)) if "++" in name else BODY(x)

    def distance(z, centres, covariance):
        offsets = z[:, None] - centres
        return (offsets @ (covariance + ridge).inverse() * offsets).sum(2).min(1).values

    def score(x):
        background = distance(features(x), z.mean(0, keepdim=True), z.T.cov(correction=0))
        return distance(features(x), means, within) - ("rmds" in name) * background

    z, y = features(tensor(X)).detach(), EXACT(tensor(X)).argmax(1)
    means = torch.stack([z[y == label].mean(0) for label in range(3)])
    within = (z - means[y]).T.cov(correction=0)
    ridge = 1e-6 * within.trace() / 20 * torch.eye(20)
    found = fitted(f"{name}(epsilon=0.01)").score(NEW)
    np.testing.assert_allclose(found, score(moved(NEW, score, -0.01)).detach(), 1e-4, 1e-4)


def test_adascale_equals_its_definition():
    def shift(x):
        x = tensor(x).requires_grad_()
        gradient = torch.autograd.grad(EXACT(x).max(1).values.sum(), x)[0].flatten(1)
        least = gradient.abs().argsort(stable=True)[:, :6]  # 5% of 128.
        step = torch.zeros_like(gradient).scatter(1, least, 0.5) * gradient.sign()
        z, after = BODY(x).detach(), BODY(x + step.view(x.shape)).detach()
        return (after + 10 * (after - z).abs()).gather(1, z.argmax(1, keepdim=True))[:, 0].numpy()

    new = NEW[:, :, :7, :7].repeat(2, 2)[:, :, :8].repeat(2, 3)[..., :8]
    monitor = fitted("adascale(quantiles=(0.3, 0.9))")
    shifts = monitor._fitted.state["shaping"]["shifts"]
    assert np.abs(shifts[:, None] - shift(HELD)).min(1).max() < 1e-6
    quantiles = 0.3 + 0.6 * (shifts > shift(new)[:, None]).mean(1)
    pairs = zip(BODY(tensor(new)).detach(), quantiles, strict=True)
    z = torch.cat([scaled(row[None], 20 - round(20 * q)) for row, q in pairs])
    np.testing.assert_allclose(monitor.score(new), -HEAD(z).logsumexp(1).detach(), 1e-6)


@pytest.mark.parametrize("tail", [0, 0.05])
def test_gram_equals_its_definition(tail):
    def sums(x, end):
        maps = EXACT[:end](tensor(x)).flatten(2).detach().numpy()
        found = [((maps**q) @ (maps**q).swapaxes(1, 2)).sum(2) for q in range(1, 11)]
        return np.hstack([np.sign(g) * np.abs(g) ** (1 / q) for q, g in enumerate(found, 1)])

    def deviation(end):
        own = [sums(X, end)[y == label] for label in range(3)]
        low, high = (np.array([np.quantile(g, q, axis=0) for g in own]) for q in (tail, 1 - tail))
        g, low, high = sums(new, end), low[label], high[label]
        under, over = (low - g) / (abs(low) + 1e-6), (g - high) / (abs(high) + 1e-6)
        return (under.clip(0) + over.clip(0)).sum(1)

    new = 100 * NEW  # Order 10 would overflow in single precision.
    y, label = (EXACT(tensor(x)).argmax(1).numpy() for x in (X, new))
    for layer in (0, 4):  # An in-place ReLU soon overwrites the first, which has both signs.
        monitor = fitted(eb.ood.Gram(layers=[layer], orders=range(1, 11), tail=tail))
        np.testing.assert_allclose(monitor.score(new), deviation(layer + 1), 1e-6)


def test_gram_excuses_rounding_but_not_a_faint_spot_on_a_large_map():
    x = np.ones((40, 1, 200, 200), np.float32) * np.linspace(0.5, 1, 40)[:, None, None, None]
    new = x[[-1, -1]] * (1 + 3e-7)
    new[1, 0, 0, :2] = 1.3, 0.55  # The sum of squares hardly moves, and that of higher powers does.
    net = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 1))
    scores = eb.ood.fit(net, x, held_out=0, detector=eb.ood.Gram(layers=[0])).score(new)
    assert scores[0] == 0 < scores[1]


def test_gram_weighs_its_layers_on_held_out_rows():
    monitor = fitted("gram(tail=0.1)")
    assert monitor.held_out_scores.mean() == pytest.approx(1, abs=0.4)
    confidence = EXACT(tensor(NEW)).softmax(1).max(1).values.detach().numpy()
    found = fitted("gram(tail=0.1, by_confidence=True)").score(NEW)
    np.testing.assert_allclose(found, monitor.score(NEW) / confidence)


def test_the_network_and_the_data_are_left_as_they_were():
    net, x = small_cnn(), X.copy()
    net[1].eval()
    before, random = pickle.dumps(net), torch.get_rng_state()
    first = fitted("odin+react", net, x)
    scores = first.score(NEW)
    eb.ood.compare(net, x[:60], NEW, {"far": NEW + 3}, detectors="all", grid=False)
    with pytest.raises(eb.InputError, match="net failed on a batch"):
        first.score(NEW[:, :1])
    assert torch.equal(random, torch.get_rng_state())
    assert (x == X).all()
    assert (first.score(NEW) == scores).all()
    after, copied = pickle.loads(pickle.dumps(net)), pickle.loads(before)
    assert [m.training for m in after.modules()] == [m.training for m in copied.modules()]
    assert all(map(torch.equal, after.state_dict().values(), copied.state_dict().values()))
    assert all(p.grad is None for p in net.parameters())
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in net.modules())


def test_one_pass_feeds_every_detector():
    net, seen = small_cnn(), []
    net.register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
    found = eb.ood.compare(net, X, HELD, {"far": NEW})
    assert len(found.to_frame()) > 300
    assert sum(seen) == len(X) + len(HELD) + len(NEW) + 8  # Eight rows find the layers.
    for name in ("gen + ash_b(quantile=0.7)", "rmds++ + fisher", "dknn(k=10)", "gram", "auto"):
        alone = eb.ood.fit(net, X, detector=name).score(NEW)
        np.testing.assert_allclose(found.scores(name)["far"], alone, 1e-6)


class Awkward(nn.Module):
    """The head is registered first, an unused layer last, and one activation runs twice."""

    def __init__(self, ending):
        super().__init__()
        self.head, self.body, self.relu = HEAD, BODY, nn.ReLU()
        self.unused, self.ending = nn.Linear(20, 3).double(), ending

    def forward(self, x):
        return self.ending(self.head(self.relu(self.relu(self.body(x)))))


@pytest.mark.parametrize(
    "ending",
    [lambda z: z, lambda z: z.softmax(1), lambda z: z.log_softmax(1), lambda z: {"logits": z}],
)
def test_the_head_is_the_layer_that_gives_the_outputs(ending):
    np.testing.assert_allclose(fitted("vim", Awkward(ending)).score(NEW), fitted("vim").score(NEW))


@pytest.mark.parametrize("factor", [0.5, 0.99])
def test_a_layer_whose_output_is_changed_is_not_taken_for_the_head(factor):
    net = Awkward(lambda z: z * factor)
    np.testing.assert_allclose(fitted("mls", net).score(NEW), factor * fitted("mls").score(NEW))
    with pytest.raises(eb.InputError, match="none gives this network's outputs"):
        fitted("react", net)
    found = fitted("react", eb.ood.Network(net, head_layer="head")).score(NEW)
    np.testing.assert_allclose(found, fitted("react").score(NEW))


def test_layers_are_listed_and_chosen_by_name_or_index():
    net = Awkward(lambda z: z)
    names = [layer.name for layer in eb.ood.layers(net, X)]
    assert names[-4:] == ["body", "relu#0", "relu#1", "head"]
    expected = eb.ood.fit(
        None, EXACT[:3](tensor(X)).mean((2, 3)), detector="dknn", held_out=0
    ).score(EXACT[:3](tensor(NEW)).mean((2, 3)))
    for layer in ("body.2", names.index("body.2")):
        np.testing.assert_allclose(
            fitted(eb.ood.DKNN(layers=layer), net).score(NEW), expected, 1e-5
        )
    for layer, message in (("relu", "runs 2 times"), ("bodi.2", "Did you mean"), (99, "no layer")):
        with pytest.raises(eb.InputError, match=message):
            fitted(eb.ood.DKNN(layers=layer), net)


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ("mean", lambda t: t.mean(1)),
        ("first", lambda t: t[:, 0]),
        ({"0": "max"}, lambda t: t.amax(1)),
        (lambda maps: maps[:, -1], lambda t: t[:, -1]),
    ],
)
def test_tokens_are_pooled_and_channels_kept(pool, expected):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 16), nn.Flatten(), nn.Linear(256, 3))  # 16 tokens of 16.
    x, new = (torch.tensor(part).reshape(-1, 16, 8) for part in (X, NEW))
    monitor = eb.ood.fit(eb.ood.Network(net, pool=pool), x, detector="dknn(layers='0')", held_out=0)
    truth = eb.ood.fit(None, expected(net[0](x)), detector="dknn", held_out=0)
    np.testing.assert_allclose(monitor.score(new), truth.score(expected(net[0](new))), 1e-4)


def test_every_form_of_data_gives_one_monitor():
    x, y = torch.tensor(X), torch.arange(len(X)) % 3
    pairs = TensorDataset(x, y)
    forms = [
        (x, y),
        {"image": x, "label": y},
        pairs,
        DataLoader(pairs, 7),
        DataLoader(pairs, 50, shuffle=True, generator=torch.Generator().manual_seed(0)),
        ({"x": a.numpy(), "y": nn.functional.one_hot(b, 3)} for a, b in DataLoader(pairs, 30)),
        list(DataLoader(pairs, 100)),
    ]
    expected = fitted("mahalanobis", y=np.array(["ant", "bee", "cat"])[y]).score(NEW)
    for form in forms:
        np.testing.assert_allclose(fitted("mahalanobis", x=form).score(NEW), expected, 1e-6)


def test_a_shuffled_loader_is_scored_in_the_order_of_its_data_set():
    monitor, loader = fitted("mls"), DataLoader(TensorDataset(torch.tensor(NEW)), 9, shuffle=True)
    np.testing.assert_allclose(monitor.score(loader), monitor.score(NEW))
    np.testing.assert_allclose(monitor.read(loader).scores, monitor.score(NEW))


def test_a_regression_network_gets_the_detectors_without_labels():
    torch.manual_seed(0)
    net, rng = (
        nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1)),
        np.random.default_rng(0),
    )
    x, new = rng.normal(size=(600, 4)), rng.normal(size=(400, 4))
    for name in ("auto", "mahalanobis", "dknn(normalise=False)", "residual"):
        monitor = eb.ood.fit(net, x, x[:, 0], detector=name, held_out=0.2)
        assert monitor.flag(new).mean() < 0.13 < 0.9 < monitor.flag(new + 4).mean()
    with pytest.raises(eb.InputError, match="needs a classifier's logits"):
        eb.ood.fit(net, x, x[:, 0], detector="msp")


def test_one_logit_is_two_classes():
    torch.manual_seed(0)
    net = nn.Sequential(BODY, nn.Linear(20, 1).double())
    scores = fitted("msp", net, y=np.arange(len(X)) % 2).score(NEW)
    np.testing.assert_allclose(scores, -net(tensor(NEW)).abs().detach()[:, 0])


def test_a_network_that_was_trained_further_is_noticed():
    net = small_cnn()
    monitor = fitted("mahalanobis", net)
    net[-1].bias.data += 1
    with pytest.raises(eb.InputError, match="trained since"):
        monitor.score(NEW)


def test_missing_values_are_refused():
    with pytest.raises(eb.InputError, match="1 example hold NaN"):
        fitted("mls").score(np.where(np.arange(40)[:, None, None, None] == 3, np.nan, NEW))


def test_a_dictionary_gives_the_network_every_argument_that_it_takes():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = BODY, HEAD

        def forward(self, x, gain=None):
            return self.head(self.body(x) * (1 if gain is None else gain))

    batch = {"x": NEW, "gain": np.full((len(NEW), 1), 2.0), "id": np.arange(len(NEW))}
    monitor = eb.ood.fit(Gated(), batch, detector="mls", held_out=0)
    expected = -HEAD(2 * BODY(tensor(NEW))).amax(1).detach()
    for form in (batch, iter([batch])):
        np.testing.assert_allclose(monitor.score(form), expected, 1e-6)


def test_a_loader_that_repeats_examples_cannot_set_a_threshold():
    sampler = torch.utils.data.WeightedRandomSampler(torch.ones(len(X)), len(X))
    with pytest.raises(eb.InputError, match="repeats some examples"):
        eb.ood.fit(NET, DataLoader(TensorDataset(torch.tensor(X)), 50, sampler=sampler))


def test_a_network_that_mixes_the_examples_of_a_batch_is_a_warning():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(2), nn.TransformerEncoderLayer(64, 2, 8), nn.Flatten())
    with pytest.warns(eb.ErrorbarWarning, match="batch_first=True"):
        eb.ood.layers(net, X)
    net[1].self_attn.batch_first = True
    eb.ood.layers(net, X)


@pytest.mark.slow
def test_a_network_that_was_compiled_in_place_runs_eagerly():
    net, graphs = small_cnn(), []
    net.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    np.testing.assert_allclose(fitted("msp", net).score(NEW), fitted("msp", NET).score(NEW))
    assert not graphs


def test_a_lone_example_needs_a_batch_axis():
    with pytest.raises(eb.InputError, match=r"lacks an axis.*x\[None\]"):
        fitted("msp").score(NEW[0])
