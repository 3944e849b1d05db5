"""`wrap` finds the classes of a network, and refuses one that it cannot be reading rightly."""

import numpy as np
import pytest
import torch
from network_cases import HELD_OUT, NEW, TRAIN, case_of
from torch import nn

import errorbar as eb
from errorbar.model.fitting.self_check import _no_skill, better_order

LEVELS = np.array(["low", "medium", "high"])


def scaled(factor=3.0, inputs=3, outputs=3):
    """A network whose outputs are its first inputs."""
    net = nn.Linear(inputs, outputs)
    net.weight.data, net.bias.data = factor * torch.eye(outputs, inputs), torch.zeros(outputs)
    return net


def rows(n=600, inputs=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, inputs))
    return x, (3 * x + rng.gumbel(size=x.shape)).argmax(1)


def wrap(net, x, y, **options):
    half = len(x) // 2
    return eb.wrap(net, x[:half], y[:half], held_out=(x[half:], y[half:]), **options)


def test_the_note_has_the_networks_own_accuracy():
    x, y = rows()
    own = np.mean(x[300:].argmax(1) == y[300:])
    assert f"300 held-out examples, the network itself gets {own:.1%}" in str(wrap(scaled(), x, y))


def test_the_better_order_is_named_and_then_taken():
    x, y = rows()
    with pytest.raises(eb.InputError, match=r"classes=\['low', 'medium', 'high'\].*check=False"):
        wrap(scaled(), x, LEVELS[y])
    p = wrap(scaled(), x, LEVELS[y], classes=LEVELS).predict(x)
    np.testing.assert_array_equal(p.label, LEVELS[x.argmax(1)])
    assert list(wrap(scaled(), x, LEVELS[y], check=False).predict(x).classes) == sorted(LEVELS)


def test_numbers_in_another_order():
    x, y = rows()
    with pytest.raises(eb.InputError, match=r"classes=\[0, 2, 1\]"):
        wrap(scaled(), x, np.array([0, 2, 1])[y])
    model = wrap(scaled(), x, np.array([0, 2, 1])[y], classes=[0, 2, 1])
    np.testing.assert_array_equal(model.predict(x).label, np.array([0, 2, 1])[x.argmax(1)])


def test_a_stated_class_may_have_no_example():
    x, y = rows()
    model = wrap(scaled(), x[y < 2], LEVELS[y[y < 2]], classes=LEVELS)
    assert list(model.predict(x).classes) == list(LEVELS)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["low", "high"], "3 labels, once each"),
        (["low", "low", "high"], "3 labels, once each"),
        (["low", "middle", "high"], "y has 'medium', but the classes are"),
    ],
)
def test_bad_classes(classes, message):
    x, y = rows()
    with pytest.raises(eb.InputError, match=message):
        wrap(scaled(), x, LEVELS[y], classes=classes)


def test_id2label_orders_the_classes_as_the_labels_spell_them():
    case = case_of("distilbert")
    options = case.options | {"method": "single", "calibrate": False}
    model = eb.wrap(case.net, *case.data(TRAIN), **options)
    assert list(model.predict(["good"]).classes) == ["positive", "negative"]


def test_a_data_sets_own_numbers_are_matched_to_id2label():
    datasets, case = pytest.importorskip("datasets"), case_of("distilbert")
    label = datasets.ClassLabel(names=["negative", "positive"])

    def data(some):
        texts, labels = case.data(some)
        columns = {"text": texts, "label": [int(one == "positive") for one in labels]}
        return datasets.Dataset.from_dict(columns).cast_column("label", label)

    model = eb.wrap(case.net, data(TRAIN), held_out=data(HELD_OUT), **case.options)
    own = case.logits(NEW).argmax(1).numpy()
    np.testing.assert_array_equal(model.predict(data(NEW)).label, 1 - own)
    assert model.evaluate(data(NEW))["accuracy"].value > 0.75


def test_inputs_that_are_prepared_otherwise():
    x, y = rows(inputs=10)
    shifted = x + np.eye(10)[0] * 20  # Every example now looks like class 0.
    with pytest.raises(eb.InputError, match=r"hardly better than guessing.*not prepared"):
        wrap(scaled(3, 10, 10), shifted, y)
    with pytest.warns(eb.ErrorbarWarning, match="hardly better than guessing"):
        wrap(scaled(3, 10, 10), shifted, y, calibrate=False)
    with pytest.warns(eb.ErrorbarWarning, match="some on its training examples"):
        eb.wrap(scaled(3, 10, 10), x[:300], y[:300], held_out=(shifted[300:], y[300:]))


def test_a_network_trained_on_standardised_targets():
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = 200_000 + 50_000 * x[:, 0] + 100 * x[:, 1]
    with pytest.raises(eb.InputError, match=r"other units: y is about 5(.00\d)?e\+04 times"):
        wrap(scaled(1, 3, 1), x, y)


def test_rare_classes_that_are_never_the_likeliest_are_no_lack_of_skill():
    x, net = np.random.default_rng(0).normal(size=(4000, 1)), scaled(1, 1, 1)
    net.bias.data -= 4
    y = np.random.default_rng(1).logistic(size=4000) < x[:, 0] - 4
    assert not wrap(net, x, y, method="single").caveats


@pytest.mark.parametrize(("classes", "n"), [(2, 20), (2, 2000), (10, 50), (100, 300), (1000, 2000)])
@pytest.mark.parametrize("skill", [0.3, 0.6, 0.95])
def test_a_network_with_skill_passes(classes, n, skill):
    for rng in map(np.random.default_rng, range(2 if classes > 100 else 20)):
        truth, every = rng.integers(classes, size=n), np.arange(classes)
        said = np.where(rng.random(n) < skill, truth, rng.integers(classes, size=n))
        assert better_order(said, truth, classes) is None
        assert not _no_skill(said[:, None] == every, truth[:, None] == every)


def test_two_swapped_classes_among_many():
    truth, order = np.arange(2000) % 100, np.r_[1, 0, 2:100]
    np.testing.assert_array_equal(better_order(order[truth], truth, 100), order)


def test_rare_classes_that_changed_places_show_in_the_training_examples():
    rng = np.random.default_rng(0)
    y = np.r_[rng.choice(3, 1000, p=[0.9, 0.05, 0.05]), [0] * 60, 1, 1, 2, 2]
    x, swapped = np.eye(3)[y] + 0.2 * rng.normal(size=(len(y), 3)), np.array([0, 2, 1])[y]
    with pytest.raises(eb.InputError, match=r"training examples.*classes=\[0, 2, 1\]"):
        eb.wrap(scaled(), x[:1000], swapped[:1000], held_out=(x[1000:], swapped[1000:]))


class FeaturesFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.last = nn.Linear(3, 8), scaled()

    def forward(self, x):
        return 0 * self.body(x), self.last(x)


@pytest.mark.parametrize("named", [False, True])
def test_a_refusal_names_the_output_that_was_not_taken(named):
    x, y = rows()
    labels, classes = (np.array([*"abc"])[y], [*"abc"]) if named else (y, [0, 1, 2])
    for stated in (None, classes):
        with pytest.raises(eb.InputError, match="say output=1"):
            wrap(FeaturesFirst(), x, labels, classes=stated)
    assert np.mean(wrap(FeaturesFirst(), x, labels, output=1).predict(x).label == labels) > 0.7


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = scaled()

    def forward(self, series, scale):
        return self.last(series.mean(0) * scale)


def test_batches_with_time_first():
    x, y = map(torch.tensor, rows())
    batches = [
        (x[at].float().expand(5, -1, -1).contiguous(), torch.ones(50, 1), y[at])
        for at in torch.arange(600).split(50)
    ]
    net = TimeFirst()
    model = eb.wrap(net, batches[:6], held_out=batches[6:], method="single", calibrate=False)
    np.testing.assert_allclose(model.predict(batches).probs, (3 * x).softmax(1), atol=1e-5)
