import numpy as np
import pytest
from contract_cases import QUICK, data, summary
from known_answers import built, conjugate, linear_net, tensor
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import errorbar as eb
from errorbar.methods import MCDropout

pytestmark = pytest.mark.filterwarnings("ignore:.*(predicts worse than|too well)")


def test_inserted_dropout_has_the_variance_of_bernoulli_masks():
    known, weights = conjugate(), np.array([2.0, -1.0, 0.5])
    method = MCDropout(before="last", rate=0.2, samples=4000)
    p = known.wrap(method, start=weights).predict(known.new)
    doubt = np.sqrt(0.2 / 0.8 * ((known.new * weights[:2]) ** 2).sum(1))
    assert (np.abs(p.mean - known.new @ weights[:2] - 0.5) <= 4 * doubt / 4000**0.5 + 1e-6).all()
    assert_allclose(p.epistemic_std, doubt, rtol=0.05)


class Around(nn.Module):
    """Gives `(example, 4, 4)` to something that drops out, and reads all that it returns."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.norm, self.middle = nn.Linear(4, 4), nn.BatchNorm1d(4), middle
        self.last = nn.Linear(16, 1)

    def forward(self, x):
        h = self.norm(self.first(x))
        h = self.middle(h) if isinstance(self.middle, nn.Module) else self.middle(self, h)
        return self.last((h[0] if isinstance(h, tuple) else h).flatten(1))


def ignoring_the_result(self, h):
    functional.dropout(h, 0.3, self.training, inplace=True)
    return h


def attending(self, h):
    return functional.scaled_dot_product_attention(h, h, h, dropout_p=0.3 * self.training)


KINDS = {
    "plain": lambda: nn.Dropout(0.3, inplace=True),
    "1d": lambda: nn.Dropout1d(0.3),
    "2d": lambda: nn.Sequential(nn.Unflatten(2, (2, 2)), nn.Dropout2d(0.3)),
    "3d": lambda: nn.Sequential(nn.Unflatten(2, (2, 2, 1)), nn.Dropout3d(0.3)),
    "alpha": lambda: nn.AlphaDropout(0.3),
    "feature alpha": lambda: nn.FeatureAlphaDropout(0.3),
    "functional": lambda: ignoring_the_result,
    "time first": lambda: (
        lambda self, h: functional.dropout(h.transpose(0, 1), 0.3, self.training).transpose(0, 1)
    ),
    "attention": lambda: attending,
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3, batch_first=True),
    "lstm": lambda: nn.LSTM(4, 4, 2, dropout=0.3, batch_first=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_dropout_has_the_spread_of_a_plain_loop(kind):
    net = built(lambda: Around(KINDS[kind]()))
    x = tensor(np.random.default_rng(0).normal(size=(10, 4, 4)))
    method = MCDropout(samples=600)
    p = eb.wrap(net, x, 10 * x[:, 0, 0], method=method, calibrate=False).predict(x[:4])
    net.train().norm.eval()
    draws = built(lambda: net(x[:4].repeat(4000, 1, 1))).detach().view(4000, 4).numpy()
    assert (np.abs(p.mean - draws.mean(0)) < 4 * draws.std(0) / 500**0.5).all()
    assert_allclose(p.epistemic_std, draws.std(0), rtol=0.13)


def test_a_draw_is_one_function_of_the_input():
    known = conjugate()
    model = known.wrap(MCDropout(before="last", rate=0.5), start=np.array([100.0, 0, 0]))
    paths = model.predict([[1.0, 0.0], [2.0, 0.0]]).sample(100, seed=0)
    assert_allclose(paths[:, 1], 2 * paths[:, 0], atol=5)
    assert paths[:, 0].std() > 90


def test_only_the_dropout_in_the_named_modules_stays_on():
    net = nn.Sequential(nn.Dropout(0.9), linear_net(np.array([1.0, 1.0, 0.0])), nn.Dropout(0.1))
    known = conjugate()
    method = MCDropout(modules="2", samples=4000)
    p = eb.wrap(net, known.x, known.y, method=method, calibrate=False, check=False).predict(
        [[1.0, 2.0]]
    )
    assert p.epistemic_std[0] == pytest.approx(3 * (0.1 / 0.9) ** 0.5, rel=0.08)


def test_without_dropout_fit_inserts_it_and_says_so_but_wrap_asks():
    x, y = data("regression", 40)
    model = eb.fit(x, y, method="mc_dropout", training=QUICK)
    assert "Dropout of 0.05 was inserted before the layers '3', '5', '7'" in str(model)
    assert summary(model.predict(x))[:, 2].min() > 0
    with pytest.raises(eb.InputError, match=r"no dropout.*before='last'"):
        eb.wrap(
            nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)), x, y, method="mc_dropout", check=False
        )
