"""Each detector beside its definition, written the slow and obvious way."""

import numpy as np
import pytest
import torch
from ood_cases import CLASSES, WIDTH, feature_case
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.covariance import ledoit_wolf

import errorbar as eb

CASE = feature_case()
X, Y, Z, (W, B) = CASE.x, CASE.y, CASE.new, CASE.head
MEANS = np.array([X[label == Y].mean(0) for label in range(CLASSES)])


def logits(z=Z):
    return z @ W.T + B


def softmax(z=Z, temperature=1):
    return special.softmax(logits(z) / temperature, axis=1)


def energy(z=Z):
    return -special.logsumexp(logits(z), axis=1)


def unit(z):
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def mahalanobis(x, z, *, relative=False):
    means = np.array([x[label == Y].mean(0) for label in range(CLASSES)])
    within = np.cov((x - means[Y]).T, ddof=0)
    ridge = 1e-6 * np.trace(within) / WIDTH * np.eye(WIDTH)
    own = cdist(z, means, "mahalanobis", VI=np.linalg.inv(within + ridge)).min(1) ** 2
    inverse = np.linalg.inv(np.cov(x.T, ddof=0) + ridge)
    return own - relative * cdist(z, [x.mean(0)], "mahalanobis", VI=inverse)[:, 0] ** 2


def residual(z, kept):
    origin = -np.linalg.pinv(W) @ B
    return np.linalg.norm((z - origin) @ np.linalg.svd(X - origin, False)[2][kept:].T, axis=1)


def vim(kept):
    return logits(X).max(1).mean() / residual(X, kept).mean() * residual(Z, kept) + energy()


def patterns():
    correct = logits(X).argmax(1) == Y
    return np.array([X[correct & (c == Y)].mean(0) for c in range(CLASSES)])[logits().argmax(1)]


def nnguide(k):
    products = unit(Z) @ (-energy(X)[:, None] * unit(X)).T
    return energy() * np.sort(products)[:, -k:].mean(1)


def fdbd():
    for z, own in zip(Z, logits(), strict=True):
        top = own.argmax()
        others = [c for c in range(CLASSES) if c != top]
        distances = [(own[top] - own[c]) / np.linalg.norm(W[top] - W[c]) for c in others]
        yield -np.mean(distances) / np.linalg.norm(z - X.mean(0))


def dice(z, quantile):
    kept = np.quantile(W * X.mean(0), quantile) < W * X.mean(0)
    return -special.logsumexp(z @ (W * kept).T + B, axis=1)


def gradnorm(temperature):
    for z in torch.tensor(Z):
        weight = torch.tensor(W, requires_grad=True)
        (-((weight @ z + torch.tensor(B)) / temperature).log_softmax(0).mean()).backward()
        yield -weight.grad.abs().sum().item()


def gen(gamma, top):
    p = np.sort(softmax())[:, -top:]
    return ((p * (1 - p)) ** gamma).sum(1)


def shaped(name, quantile):
    if name == "react":
        return np.minimum(Z, np.quantile(X, quantile))
    k, rows = max(1, WIDTH - round(quantile * WIDTH)), []
    for z in Z:
        kept = np.isin(np.arange(WIDTH), np.argsort(-z, kind="stable")[:k])
        factor = np.exp(z.sum() / z[kept].sum())
        forms = {"ash_p": z * kept, "ash_b": kept * z.sum() / k, "ash_s": z * kept * factor}
        rows.append(forms.get(name, z * factor))
    return np.array(rows)


DEFINITIONS = {
    "msp": lambda: -special.logit(softmax().max(1)),
    "msp(temperature=3)": lambda: -special.logit(softmax(Z, 3).max(1)),
    "mls": lambda: -logits().max(1),
    "energy": energy,
    "energy(temperature=2)": lambda: -2 * special.logsumexp(logits() / 2, axis=1),
    "entropy": lambda: stats.entropy(softmax(), axis=1),
    "gen": lambda: gen(0.1, CLASSES),
    "gen(gamma=2, top=3)": lambda: gen(2, 3),
    "odin(epsilon=0)": lambda: -special.logit(softmax(Z, 1000).max(1)),
    "dice": lambda: dice(Z, 0.9),
    "dice(quantile=0.3) + react": lambda: dice(shaped("react", 0.9), 0.3),
    "gradnorm": lambda: list(gradnorm(1)),
    "gradnorm(temperature=2)": lambda: list(gradnorm(2)),
    "mahalanobis": lambda: mahalanobis(X, Z),
    "rmds": lambda: mahalanobis(X, Z, relative=True),
    "mahalanobis++": lambda: mahalanobis(unit(X), unit(Z)),
    "rmds++": lambda: mahalanobis(unit(X), unit(Z), relative=True),
    "dknn": lambda: np.sort(cdist(unit(Z), unit(X)))[:, 49],
    "knn(k=1, normalise=False)": lambda: cdist(Z, X).min(1),
    "nnguide": lambda: nnguide(10),
    "vim": lambda: vim(WIDTH // 2),
    "vim(dimension=7)": lambda: vim(7),
    "residual": lambda: residual(Z, WIDTH // 2),
    "she": lambda: -(Z * patterns()).sum(1),
    "she(similarity='cosine')": lambda: -(unit(Z) * unit(patterns())).sum(1),
    "she(similarity='distance')": lambda: np.linalg.norm(Z - patterns(), axis=1),
    "fdbd": lambda: list(fdbd()),
    "nci(alpha=0.1)": lambda: -(W[logits().argmax(1)] * unit(Z - X.mean(0))).sum(1) - Z.sum(1) / 10,
    "react": lambda: energy(shaped("react", 0.9)),
    "ash_p": lambda: energy(shaped("ash_p", 0.6)),
    "ash_b": lambda: energy(shaped("ash_b", 0.65)),
    "ash_b(quantile=0.1)": lambda: energy(shaped("ash_b", 0.1)),  # Zeros tie for the last places.
    "ash_s": lambda: energy(shaped("ash_s", 0.9)),
    "scale": lambda: energy(shaped("scale", 0.85)),
    "mls + scale(quantile=0.5)": lambda: -logits(shaped("scale", 0.5)).max(1),
    "entropy+react(quantile=0.7)": lambda: stats.entropy(softmax(shaped("react", 0.7)), axis=1),
}


def fitted(detector, **settings):
    return eb.ood.fit(CASE.head, X, Y, detector=detector, **{"held_out": CASE.held} | settings)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_detector_equals_its_definition(name):
    tolerance = 1e-5 if "nn" in name or name == "gen" else 1e-7  # Banks are in single precision.
    np.testing.assert_allclose(fitted(name).score(Z), DEFINITIONS[name](), tolerance, 1e-9)


class Witness(eb.ood.Detector):
    """Tells a test which held-out rows detectors learn from."""

    name = "witness"

    def fit(self, known):
        return {"seen": known.held_out.features}

    def score(self, state, rows):
        return np.zeros(len(rows))


def reference_rows():
    return fitted(Witness())._fitted.state["own"]["seen"]


def test_kl_matching_takes_its_templates_from_held_out_rows_by_predicted_class():
    p = softmax(reference_rows())
    templates = [p[p.argmax(1) == label].mean(0) for label in range(CLASSES)]
    expected = np.min([stats.entropy(softmax(), t[None], axis=1) for t in templates], axis=0)
    np.testing.assert_allclose(fitted("kl_matching").score(Z), expected, atol=1e-10)


@pytest.mark.parametrize("how", ["fisher", "variance", "mean"])
def test_an_aggregation_equals_its_definition(how):
    parts = ["mahalanobis", "entropy", "residual"]
    known, new = (np.array([fitted(p).score(z) for p in parts]) for z in (reference_rows(), Z))
    p = (1 + (known[:, None] >= new[..., None]).sum(2)) / (1 + known.shape[1])
    standard, beyond = stats.zmap(new, known, axis=1).mean(0), (known.max(1) < new.T).all(1)
    expected = {
        "fisher": stats.combine_pvalues(p, axis=0).statistic + beyond * np.arcsinh(standard),
        "variance": standard,
        "mean": np.mean(new / known.mean(1, keepdims=True), axis=0),
    }
    found = fitted(eb.ood.Combined(detectors=parts, aggregation=how)).score(Z)
    np.testing.assert_allclose(found, expected[how], 1e-5, 1e-6)


def test_ledoit_wolf_shrinks_as_scikit_learn_does():
    covariance, shrinkage = ledoit_wolf(X - MEANS[Y], assume_centered=True)
    expected = cdist(Z, MEANS, "mahalanobis", VI=np.linalg.inv(covariance)).min(1) ** 2
    found = fitted(eb.ood.Mahalanobis(ridge="ledoit_wolf")).score(Z)
    np.testing.assert_allclose(found, expected * (1 - shrinkage), 1e-8)


def test_vim_keeps_enough_components_for_a_share_of_the_variance():
    variances = np.linalg.svd(X + np.linalg.pinv(W) @ B, compute_uv=False) ** 2
    kept = next(k for k in range(WIDTH) if variances[:k].sum() >= 0.9 * variances.sum())
    np.testing.assert_allclose(fitted("vim(dimension=0.9)").score(Z), vim(kept), 1e-7)


@pytest.mark.parametrize("name", ["rmds", "vim", "she", "dknn", "react", "auto"])
def test_streamed_blocks_give_the_fit_of_one_array(name, monkeypatch):
    order = np.argsort(Y, kind="stable")  # Classes appear one after another.
    x, y = X[order], Y[order]
    whole = eb.ood.fit(CASE.head, x, y, detector=name, held_out=0.2)
    monkeypatch.setattr("errorbar.ood.rows.BLOCK_BYTES", 9000)
    batches = ((x[at : at + 7], y[at : at + 7]) for at in range(0, len(x), 7))
    streamed = eb.ood.fit(CASE.head, batches, detector=name, held_out=0.2)
    np.testing.assert_allclose(streamed.score(Z), whole.score(Z), 1e-5, 1e-6)
    np.testing.assert_allclose(streamed.held_out_scores, whole.held_out_scores, 1e-5, 1e-6)


def test_k_shrinks_with_a_sampled_bank():
    sampled, whole = fitted("dknn(k=90, bank=300)").score(Z), fitted("dknn(k=90)").score(Z)
    assert np.mean(sampled / whole) == pytest.approx(1, abs=0.01)  # With k = 90 it is 1.1.
