"""A map at a fraction of its image's size is enlarged as the network's own library would."""

import numpy as np
import pytest
import torch
import transformers
from image_cases import BRIEF, spots
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn.functional import interpolate

import errorbar as eb

_, MASKS, _ = spots(40, (8, 12))
MASKS = np.kron(MASKS, np.ones((4, 4), int))[:, :, :46]  # A quarter of 46 is no whole number.
X = np.float32(MASKS[:, None] + np.random.default_rng(0).normal(0, 0.5, (40, 3, 32, 46)))
HELD_OUT = {"held_out": (X[20:30], MASKS[20:30])}


def segformer():
    torch.manual_seed(0)
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 8], "strides": [4, 2]}
    stages |= {"patch_sizes": [7, 3], "num_attention_heads": [1, 1], "mlp_ratios": [1, 1]}
    config = transformers.SegformerConfig(
        num_encoder_blocks=2, decoder_hidden_size=8, initializer_range=0.3, **stages
    )
    return transformers.SegformerForSemanticSegmentation(config)


@pytest.fixture(scope="module")
def trained():
    net, x, y = segformer(), torch.tensor(X[:20]), torch.tensor(MASKS[:20])
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        net(x, y).loss.backward()
        optimiser.step()
    return net.eval()


def test_a_wrapped_segformer_gives_the_labels_of_its_own_post_processing(trained):
    model = eb.wrap(trained, X[:20], MASKS[:20], method="single", **HELD_OUT)
    with torch.no_grad():
        out = trained(torch.tensor(X[30:]))
    own = transformers.SegformerImageProcessor().post_process_semantic_segmentation
    labels = model.predict(X[30:]).label
    assert_array_equal(labels, torch.stack(own(out, [(32, 46)] * 10)))
    assert labels[MASKS[30:] == 1].mean() > 0.5 > labels.mean()


@pytest.mark.parametrize("method", ["laplace", "mc_dropout"])
def test_a_segformer_has_doubt_and_opens_with_no_net(trained, tmp_path, method):
    model = eb.wrap(trained, X[:20], MASKS[:20], method=method, **HELD_OUT)
    p = model.predict(X[30:])
    own = interpolate(trained(torch.tensor(X[30:])).logits, (32, 46), mode="bilinear").argmax(1)
    assert (p.label != own.numpy()).sum() < 0.1 * own.sum()
    assert p.mutual_information.max() > 0
    model.save(tmp_path / "model.errorbar")
    assert_allclose(eb.load(tmp_path / "model.errorbar").predict(X[30:]).probs, p.probs, atol=1e-6)


def test_fit_trains_a_segformer(tmp_path):
    model = eb.fit(
        X[:30], MASKS[:30], net=segformer, method="laplace", training=eb.Training(epochs=2)
    )
    model.save(tmp_path / "model.errorbar")
    again = eb.load(tmp_path / "model.errorbar")
    assert_allclose(again.predict(X[30:]).probs, model.predict(X[30:]).probs, atol=1e-6)


def test_numbers_are_enlarged_too():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 1, 2, 2))
    own = interpolate(net(torch.tensor(X)), (32, 46), mode="bilinear")[:, 0].detach().numpy()
    y = own + np.random.default_rng(0).normal(0, 0.1, own.shape)
    model = eb.wrap(net, X[:20], y[:20], method="single", held_out=(X[20:30], y[20:30]))
    assert_allclose(model.predict(X[30:]).mean, own[30:], atol=1e-5)


@pytest.mark.parametrize("kernel", [3, (17, 24)], ids=["a little", "a half"])
def test_the_middle_of_an_image_is_not_stretched_over_it(kernel):
    with pytest.raises(eb.InputError, match="Pad its convolutions"):
        eb.fit(X, MASKS, net=nn.Conv2d(3, 2, kernel), **BRIEF)


def test_enlarging_does_not_hide_a_last_activation():
    with pytest.raises(eb.InputError, match="ends in a relu"):
        eb.fit(X, MASKS + 0.5, net=nn.Sequential(nn.Conv2d(3, 2, 2, 2), nn.ReLU()), **BRIEF)
