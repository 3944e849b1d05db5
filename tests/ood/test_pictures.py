import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from ood_hub_cases import pictures
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms as tf

import errorbar as eb
from errorbar._container import read_file, write_file
from errorbar.ood.reading.pictures import Recipe

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
IMAGES = eb.Images(size=(8, 12), mean=MEAN, std=STD)
TRANSFORM = tf.Compose([tf.Resize((8, 12)), tf.ToTensor(), tf.Normalize(MEAN, STD)])
PICTURES = pictures(6)


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return build().eval()


def cnn(bands=3):
    return seeded(lambda: nn.Sequential(nn.Conv2d(bands, 2, 3), nn.Flatten(), nn.Linear(120, 3)))


def logits(net, x, **settings):
    monitor = eb.ood.fit(eb.ood.Network(net, **settings), x, detector="mls", held_out=0)
    return monitor.read(x).logits


@torch.no_grad()
def truth(net, transform, images=PICTURES):
    return net(torch.stack([transform(image) for image in images]))


@pytest.mark.parametrize("settings", [{"images": IMAGES}, {"preprocess": TRANSFORM}])
def test_every_form_of_raw_images_is_prepared_as_torchvision_would(settings, tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(6)]
    for image, file in zip(PICTURES, files, strict=True):
        image.save(file)
    pixels = np.array(PICTURES)
    forms = [PICTURES, files, list(map(str, files)), tmp_path, pixels, list(pixels)]
    forms += [torch.tensor(pixels).permute(0, 3, 1, 2), [one.convert("RGBA") for one in PICTURES]]
    for form in forms:
        np.testing.assert_allclose(
            logits(cnn(), form, **settings), truth(cnn(), TRANSFORM), atol=1e-5
        )


def test_grey_and_colour_are_converted_to_what_the_network_takes():
    grey = [image.convert("L") for image in PICTURES]
    expected = truth(cnn(), TRANSFORM, [image.convert("RGB") for image in grey])
    np.testing.assert_allclose(logits(cnn(), np.array(grey), images=IMAGES), expected, atol=1e-5)
    expected = truth(cnn(1), tf.Compose(TRANSFORM.transforms[:2]), grey)
    found = logits(cnn(1), PICTURES, images=eb.Images(size=(8, 12)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_sixteen_bits_are_scaled_to_the_same_white(tmp_path):
    pixels = np.array(pictures(1, size=(8, 12))[0].convert("L"))
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    expected = cnn(1)(torch.tensor(pixels / 255).float()[None, None]).detach()
    np.testing.assert_allclose(logits(cnn(1), tmp_path, images=eb.Images()), expected, atol=1e-5)


@pytest.mark.parametrize("size", [(20, 27), (31, 18), (16, 16), (9, 40)])
def test_a_crop_is_torchvisions(size):
    crop = tf.Compose([tf.Resize(16), tf.CenterCrop(14), tf.ToTensor()])
    found = Recipe(size=(14, 14), crop=14 / 16)(pictures(1, size=size))
    np.testing.assert_allclose(found[0], crop(pictures(1, size=size)[0]), atol=1e-6)


def test_std_scales_odins_step_on_floats_that_are_left_as_they_are():
    net, x = cnn().double(), truth(nn.Identity(), TRANSFORM).double().requires_grad_()
    slope = torch.autograd.grad(net(x).log_softmax(1).amax(1).sum(), x)[0]
    moved = x + 0.01 * slope.sign() / torch.tensor(STD)[:, None, None]
    expected = -net(moved).softmax(1).amax(1).logit().detach()
    odin = eb.ood.ODIN(epsilon=0.01, temperature=1)
    for network, new in (({"images": IMAGES}, x.detach()), ({"preprocess": TRANSFORM}, PICTURES)):
        monitor = eb.ood.fit(eb.ood.Network(net, **network), new, detector=odin, held_out=0)
        np.testing.assert_allclose(monitor.score(new), expected, atol=1e-5)


def test_a_function_gets_files_as_pillow_images(tmp_path):
    PICTURES[0].save(tmp_path / "one.png")
    found = logits(cnn(), tmp_path, preprocess=lambda batch: truth(nn.Identity(), TRANSFORM, batch))
    np.testing.assert_allclose(found, truth(cnn(), TRANSFORM)[:1], atol=1e-5)


def test_a_saved_monitor_remembers_how_to_prepare_images(tmp_path):
    network = eb.ood.Network(cnn(), images=IMAGES)
    eb.ood.fit(network, PICTURES, detector="mls", held_out=0).save(tmp_path / "monitor")
    found = eb.ood.load(tmp_path / "monitor", cnn()).read(PICTURES).logits
    np.testing.assert_allclose(found, truth(cnn(), TRANSFORM), atol=1e-5)


@pytest.mark.parametrize(
    ("x", "images", "message"),
    [
        (PICTURES, None, "does not say how images are prepared"),
        (PICTURES + pictures(1, size=(9, 9)), eb.Images(), "different shapes"),
        (np.array(PICTURES[0]), IMAGES, r"x\[None\]"),
        (np.zeros((2, 9, 9, 2), np.uint8), IMAGES, "has 2 bands"),
        (["nowhere.png"], IMAGES, "There is no file nowhere.png"),
        (PICTURES, eb.Images(tile=8), "no use for tile"),
    ],
)
def test_unusable_images_are_refused(x, images, message):
    with pytest.raises(eb.InputError, match=message):
        logits(cnn(), x, images=images)


def test_a_timm_model_prepares_images_itself_and_may_be_named(tmp_path):
    net = seeded(lambda: timm.create_model("test_resnet", num_classes=3, zero_init_last=False))
    facts = {"input_size": (3, 32, 32), "mean": MEAN, "std": STD, "crop_pct": 0.8}
    facts |= {"interpolation": "bicubic", "label_names": ["emu", "ant", "cat"], "num_classes": 3}
    net.pretrained_cfg |= facts
    save_file(net.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "num_classes": 3, "pretrained_cfg": facts}
    (tmp_path / "config.json").write_text(json.dumps(config))
    steps = [tf.Resize(40, tf.InterpolationMode.BICUBIC), tf.CenterCrop(32), tf.ToTensor()]
    expected = truth(net, tf.Compose([*steps, tf.Normalize(MEAN, STD)]))
    for form in (net, f"timm:{tmp_path}"):
        monitor = eb.ood.fit(form, PICTURES, detector="mls", held_out=0)
        reading = monitor.read((PICTURES, ["ant", "emu"] * 3))
        np.testing.assert_allclose(reading.logits, expected, atol=1e-5)
        assert reading.labels.tolist() == [1, 0] * 3
        assert monitor._reader.input_std == STD
        assert monitor._reader.anatomy.stages == ("layer1", "layer2", "layer3")  # Then 1 by 1.
    found = logits(net, PICTURES, images=eb.Images(mean=0, std=1))
    np.testing.assert_allclose(found, truth(net, tf.Compose(steps)), atol=1e-5)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_crop_mode_holds_with_a_mean_of_the_users(mode, tmp_path):
    rows, columns = np.indices((60, 120))
    image = Image.fromarray(np.dstack([4 * rows, 2 * columns, rows + columns]).astype(np.uint8))
    facts = {"input_size": (3, 8, 12), "crop_pct": 0.8, "crop_mode": mode}
    facts |= {"mean": MEAN, "std": STD, "interpolation": "bilinear"}
    (net := cnn()).pretrained_cfg = facts
    expected = truth(net, timm.data.create_transform(**facts), [image])
    for images in (None, eb.Images(mean=MEAN, std=STD)):
        # timm rounds the colour of the border to a whole grey level.
        np.testing.assert_allclose(logits(net, [image], images=images), expected, atol=0.01)

    # A monitor of format 1 keeps its answers: it squashed with no crop, and never padded.
    network = eb.ood.Network(net, images=images)
    eb.ood.fit(network, [image], detector="mls", held_out=0).save(tmp_path / "monitor")
    content, arrays = read_file(tmp_path / "monitor")
    del content["monitor"]["format_1"]
    write_file(tmp_path / "old", {"monitor": content["monitor"]}, arrays)
    steps = [tf.Resize((8, 12))] if mode == "squash" else [tf.Resize(10), tf.CenterCrop((8, 12))]
    expected = truth(net, tf.Compose([*steps, *TRANSFORM.transforms[1:]]), [image])
    found = eb.ood.load(tmp_path / "old", net).read([image]).logits
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_timms_swin_has_its_channels_last():
    sizes = {"embed_dim": 4, "depths": (2, 1, 1), "num_heads": (1, 1, 1), "window_size": 2}
    net = timm.create_model("swin_tiny_patch4_window7_224", img_size=32, num_classes=3, **sizes)
    anatomy = eb.ood.fit(net, PICTURES, detector="mls", held_out=0)._reader.anatomy
    found = {
        one.name: (one.width, one.channels) for one in anatomy.layers if one.name in anatomy.stages
    }
    assert found == {"layers.0": (4, "last"), "layers.1": (8, "last"), "layers.2": (16, "last")}


def test_files_are_prepared_without_torch(tmp_path):
    PICTURES[0].save(tmp_path / "one.png")
    script = """
import sys, numpy as np, errorbar as eb
from errorbar.ood.reading.pictures import Recipe
recipe = Recipe(mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4)).squeezed((8, 12))
np.save(sys.argv[2], recipe([sys.argv[1] + "/one.png"]))
eb.ood.fit(None, np.eye(9), detector="dknn(k=1)", held_out=0)
assert not {"torch", "tensorflow", "datasets"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path, tmp_path / "x.npy"], check=True)
    expected = TRANSFORM(PICTURES[0])[None]
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), expected, atol=1e-5)


@pytest.mark.slow
def test_a_pretrained_network_by_name_knows_imagenet(real_data):
    folder = real_data / "imagenet_sample" / "images"
    files = sorted(folder.iterdir())[::40]
    names = [file.stem.partition("_")[2] for file in files]
    reading = eb.ood.fit("timm:resnet18", files[:2], detector="mls", held_out=0).read(
        (files, names)
    )
    assert reading.labels.tolist() == list(range(0, 1000, 40))
    assert (reading.predicted == reading.labels).mean() > 0.5  # Chance is 0.001.


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_shuffled_patches_are_the_images_own_in_another_order(axes):
    def patches(image):
        return [image[r : r + 4, c : c + 5].tobytes() for r in (0, 4) for c in (0, 5)]

    x = np.array(pictures(1, size=(9, 10)) * 100)
    found = eb.ood.shuffle_patches(x.transpose(axes), grid=2).transpose(np.argsort(axes))
    orders = {tuple(map(patches(x[0]).index, patches(image))) for image in found}
    assert len(orders) > 18  # Of 23.
    assert all(sorted(order) == [0, 1, 2, 3] != list(order) for order in orders)
    assert (found[:, 8] == x[:, 8]).all()
    assert (x == x[0]).all()
    listed = eb.ood.shuffle_patches([Image.fromarray(x[0])] * 3, grid=2)
    assert (np.array(listed) == found[:3]).all()
    assert (eb.ood.shuffle_patches(x, grid=2, seed=1) != found).any()


@pytest.mark.parametrize(("grid", "message"), [(1, "from 2 up"), (21, "too small")])
def test_an_unusable_grid_is_refused(grid, message):
    with pytest.raises(eb.InputError, match=message):
        eb.ood.shuffle_patches(PICTURES, grid=grid)
