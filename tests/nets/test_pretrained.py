"""Networks from timm, smp and transformers must compute what those libraries compute."""

import json
import logging
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.func import functional_call
from torch.testing import assert_close

import errorbar as eb
from errorbar._errors import InputError, MissingExtraError
from errorbar.nets import SMP, HuggingFace, Timm
from errorbar.nets.base import restore
from errorbar.nets.factory import Factory, resolve_net
from errorbar.nets.network import Network, tensors_of
from errorbar.nets.surgery.frozen_prefix import find_cut
from errorbar.nets.surgery.selection import is_inside

MEAN, STD = (0.3, 0.5, 0.6), (0.2, 0.3, 0.1)
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def timm_folder(folder, name, **arguments):
    facts = {"mean": MEAN, "std": STD, "input_size": (3, 32, 32), "crop_pct": 1.0}
    net = timm.create_model(name, pretrained_cfg_overlay=facts, **arguments).eval()
    timm.models.save_for_hf(net, folder, model_args=arguments, safe_serialization=True)
    return net


def hf_folder(folder, hidden=8):
    sizes = {"hidden_size": hidden, "intermediate_size": 8, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    net = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=STD)
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return net, processor


@pytest.fixture(params=["timm", "timm_vit", "smp", "hf"])
def architecture(request, tmp_path):
    if request.param == "hf":
        hf_folder(tmp_path)
        return HuggingFace(model=tmp_path)
    if request.param == "timm_vit":
        timm_folder(tmp_path, "test_vit", depth=1)
    else:
        timm_folder(tmp_path, "test_resnet")
    return Timm(model=tmp_path).for_pixels() if request.param == "smp" else Timm(model=tmp_path)


def normalised(architecture, image):
    x = torch.from_numpy(np.atleast_3d(image) / 255).float()
    expected = architecture.preprocessing(x.shape[2])
    return ((x - torch.tensor(expected.mean)) / torch.tensor(expected.std)).permute(2, 0, 1)[None]


def features(architecture, image):
    x = normalised(architecture, image)
    return architecture.build(x.shape[1], 1).eval()[:-1](x)


def timm_features(net, image):
    config = timm.data.resolve_data_config({"input_size": (3, 32, 32), "crop_pct": 1}, model=net)
    x = timm.data.create_transform(**config)(image.convert("RGB"))[None]
    return net.forward_head(net.forward_features(x), pre_logits=True)


def test_weights_from_the_hub_give_timms_features():
    try:
        huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"The Hugging Face hub cannot be reached: {error}")
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    expected = timm_features(reference, PHOTO)
    assert_close(features(resolve_net("timm:resnet18"), PHOTO), expected)
    smp = resolve_net("smp:unet/resnet18")
    maps = smp.build(3, 1).eval().model.encoder(normalised(smp, PHOTO))
    assert_close(maps[-1].mean((2, 3)), expected)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_timm_folder_gives_timms_features(tmp_path, mode):
    image = PHOTO.convert(mode)
    for _ in range(2):  # The second time, the folder holds other weights.
        reference = timm_folder(tmp_path, "test_vit", depth=1)
        assert_close(features(Timm(model=tmp_path), image), timm_features(reference, image))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_transformers_folder_gives_its_features(tmp_path, mode):
    (reference, processor), image = hf_folder(tmp_path), PHOTO.convert(mode)
    expected = reference(**processor(image.convert("RGB"), return_tensors="pt")).logits
    assert_close(reference.classifier(features(HuggingFace(model=tmp_path), image)), expected)


def test_six_bands_that_repeat_three_give_the_same_features(architecture):
    def of(x):
        net = architecture.build(x.shape[1], 1).eval()
        return net.get_submodule(*architecture.parts(net)["backbone"])(x)[-1]

    x = torch.randn(1, 3, 32, 32)
    assert_close(of(x.repeat(1, 2, 1, 1)), of(x))
    assert architecture.preprocessing(6).mean is None


def test_copies_share_the_backbone_and_draw_the_rest_from_the_seed(architecture, capfd):
    def draw(seed):
        torch.manual_seed(seed)
        return architecture.build(3, 2)

    capfd.readouterr()
    cold, other, warm = draw(1), draw(2), draw(1)
    assert_close(cold.state_dict(), warm.state_dict(), rtol=0, atol=0)
    for name, weight in cold.named_parameters():
        assert weight.data_ptr() != warm.get_parameter(name).data_ptr()
        if weight.ndim > 1:
            shared = is_inside(name, architecture.parts(cold)["backbone"])
            assert weight.equal(other.get_parameter(name)) == shared
    assert capfd.readouterr() == ("", "")
    assert logging.root.manager.disable == logging.NOTSET
    assert transformers.logging.is_progress_bar_enabled()


def test_the_saved_form_needs_no_folder_and_a_frozen_backbone_runs_once(architecture, tmp_path):
    architecture = architecture.sized(48, 64)
    net, saved = architecture.build(1, 2).eval(), json.dumps(architecture.saved())
    backbone = architecture.parts(net)["backbone"]
    shutil.rmtree(tmp_path)
    blank, x = restore(json.loads(saved)).build(1, 2).eval(), torch.randn(2, 1, 48, 64)
    assert_close(functional_call(blank, tensors_of(net), x, strict=True), net(x))

    net.get_submodule(*backbone).requires_grad_(False)
    varying = [name for name, weight in net.named_parameters() if weight.requires_grad]
    cut = find_cut(Network.of(net, x), varying, training=True)
    assert cut.rest.parameters == varying


@pytest.mark.parametrize(
    "saved",
    [
        {"name": "timm", "model": "resnet18"},
        {"name": "timm", "model": "hf-hub:owner/model", "pretrained": False},
        {"name": "timm", "model": "local-dir:.", "pretrained": False},
        {"name": "timm", "model": "vgg11", "arguments": {"checkpoint_path": "weights.pt"}},
        {"name": "smp", "encoder": "mit_b0"},
        {"name": "smp", "encoder": "tu-hf-hub:owner/model", "pretrained": False},
        {"name": "hf", "model": "owner/model", "pretrained": False},
    ],
)
def test_a_saved_form_cannot_ask_for_other_files(saved):
    with pytest.raises(InputError, match=r"from the file alone|only shape the network"):
        restore(saved)


def test_a_saved_config_cannot_choose_code(tmp_path):
    hf_folder(tmp_path)
    saved = HuggingFace(model=tmp_path).saved()
    saved["config"] |= {"auto_map": {"AutoConfig": "own.Config"}, "_attn_implementation": "own"}
    config = restore(saved).build(3, 1).backbone.model.config
    assert config._attn_implementation == "eager"
    assert not hasattr(config, "auto_map")
    with pytest.raises(InputError, match="is a timm model"):
        restore(saved | {"config": {"model_type": "timm_wrapper"}}).build(3, 1)


def test_a_users_transformers_model_gives_its_logits_and_keeps_its_names(tmp_path):
    (own, _), x = hf_folder(tmp_path), torch.randn(12, 3, 32, 32)
    (net,) = Factory(own, 3, 2).make(1)
    assert_close(net(x), own(x).logits)
    assert net.state_dict().keys() == own.state_dict().keys()
    model = eb.wrap([own, own], x, np.arange(12) % 2, task="classification", calibrate=False)
    assert_close(torch.tensor(model.predict(x).probs).float(), own(x).logits.softmax(1))


def test_weights_that_do_not_fit_their_config_are_refused(tmp_path):
    a, b, c, d = (tmp_path / name for name in "abcd")
    timm_folder(a, "test_vit", depth=2), timm_folder(b, "test_vit", depth=1)
    hf_folder(c), hf_folder(d, hidden=4)
    for config, weights, cls in ((a, b, Timm), (c, d, HuggingFace)):
        shutil.copy(config / "config.json", weights)
        with pytest.raises(InputError, match=r"Missing key|do not fit"):
            cls(model=weights).build(3, 1)


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        (Timm(model="resnett18"), "Did you mean 'resnet18'"),
        (Timm(model="resnet18.a1_in1"), "Did you mean 'resnet18.a1_in1k'"),
        (Timm(model="/no/such/folder"), "neither a folder"),
        (Timm(model="test_vit", pretrained=False), "Resize them to 48 and 48"),
        (SMP(architecture="unett", pretrained=False), "Did you mean 'unet'"),
        (SMP(encoder="mit_b00"), "Did you mean 'mit_b0'"),
    ],
)
def test_mistakes_get_advice(wrong, advice):
    with pytest.raises(InputError, match=advice):
        wrong.sized(50, 50)


def test_a_failed_download_and_a_missing_extra_name_the_remedy(monkeypatch):
    def offline(*arguments):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Cannot download.*in a folder"):
        HuggingFace(model="owner/model").build(3, 1)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MissingExtraError, match=r"errorbar\[hf\]"):
        HuggingFace(model="owner/model").build(3, 1)


def test_swin_keeps_the_windows_that_it_was_pretrained_with(tmp_path):
    sizes = {"embed_dim": 4, "depths": [1], "num_heads": [1], "window_size": 4, "image_size": 32}
    config = transformers.Swinv2Config(pretrained_window_sizes=[2], initializer_range=1.0, **sizes)
    net, x = transformers.Swinv2ForImageClassification(config).eval(), torch.randn(2, 3, 32, 32)
    net.save_pretrained(tmp_path)
    found = HuggingFace(model=tmp_path).build(3, 1).eval()[:-1](x)
    assert_close(net.classifier(found), net(x).logits)


def test_an_image_processor_is_found_inside_processor_config(tmp_path):
    _, processor = hf_folder(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    nested = {"image_processor": json.loads(processor.to_json_string())}
    (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    assert HuggingFace(model=tmp_path).preprocessing(3).mean == pytest.approx(MEAN, abs=1e-5)


def test_a_cached_model_with_no_image_processor_works_offline(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--bare", "0" * 40
    hf_folder(repository / "snapshots" / commit)
    (repository / "snapshots" / commit / "preprocessor_config.json").unlink()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert HuggingFace(model="owner/bare").build(3, 2)(torch.zeros(1, 3, 32, 32)).shape == (1, 2)


@pytest.mark.parametrize("mode", ["center", "squash", "border", "hf"])
def test_images_are_cropped_as_the_library_crops_them(mode, tmp_path):
    rows, columns = np.indices((60, 120))
    pixels = np.dstack([4 * rows, 2 * columns, rows + columns]).astype(np.uint8)
    if mode == "hf":
        architecture, processor = HuggingFace(model=tmp_path), hf_folder(tmp_path)[1]
        expected = processor(pixels, return_tensors="pt")["pixel_values"][0]
    else:
        net = timm.create_model("test_resnet")
        facts = {"input_size": (3, 32, 32), "crop_pct": 0.8, "crop_mode": mode}
        net.pretrained_cfg |= facts
        timm.models.save_for_hf(net, tmp_path, safe_serialization=True)
        architecture = Timm(model=tmp_path)
        transform = timm.data.create_transform(**timm.data.resolve_data_config(facts, model=net))
        expected = transform(Image.fromarray(pixels))
    settings = {"method": "single", "training": eb.Training(epochs=1), "calibrate": False}
    model = eb.fit(np.array([pixels] * 12), ["a", "b"] * 6, net=architecture, **settings)
    # Two filters differ by a few grey levels, and two crops by dozens.
    found = model._predictor.record.inputs.whole(pixels)
    np.testing.assert_allclose(found, expected, atol=0.08)
