import struct

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from ood_hub_cases import pictures, texts, tiny, tokenizer
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import errorbar as eb
from errorbar._errors import ErrorbarWarning

NAMES = ["ant", "bee", "cat"]
PICTURES, Y = pictures(12, size=(6, 7)), np.repeat([0, 1, 2], 4)
PIXELS = np.array(PICTURES)
X = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
with torch.random.fork_rng():
    torch.manual_seed(0)
    NET = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(8, 3))
LOGITS = NET(X).detach().numpy()
NETWORK = eb.ood.Network(NET, images=eb.Images(), batch_size=5)
MONITOR = eb.ood.fit(NETWORK, X, detector="mls", held_out=0)


class Listed(Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = list(items)

    def __iter__(self):
        return iter(self.items)


def pairs(x=PICTURES):
    return zip(x, Y.tolist(), strict=True)


def hf_set(labels=Y, **more):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)}
    features |= {name: datasets.ClassLabel(num_classes=3) for name in more}
    columns = {"img": PICTURES, "label": labels, **more}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def holds(data, rows=slice(None), labels=Y):
    reading = MONITOR.read(data)
    np.testing.assert_allclose(reading.logits, LOGITS[rows], atol=1e-5)
    np.testing.assert_array_equal(reading.labels, labels)
    return reading


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def folder(tmp_path):
    for number, (image, label) in enumerate(pairs()):
        (place := tmp_path / "images" / NAMES[label]).mkdir(parents=True, exist_ok=True)
        image.save(place / f"{number:02}.png")
    return tmp_path / "images"


FILES = [f"{NAMES[label]}/{number:02}.png" for number, label in enumerate(Y)]
FORMS = {
    "pillow set": lambda: Listed(pairs()),
    "set of dictionaries": lambda: Listed({"image": x, "label": y, "id": "a"} for x, y in pairs()),
    "iterable set": lambda: Stream(pairs(X)),
    "generator of examples": pairs,
    "generator of tensors": lambda: pairs(X),
    "list of examples": lambda: list(pairs(PIXELS)),
    "list of pillow examples": lambda: list(pairs()),
    "list of batches": lambda: [(PICTURES[:2], Y[:2]), (PICTURES[2:], Y[2:])],
    "list of dictionaries": lambda: [{"x": X[:7], "y": Y[:7]}, {"x": X[7:], "y": Y[7:]}],
    "loader of bytes": lambda: DataLoader(Listed(pairs(PIXELS)), 7, shuffle=True),
    "hf": hf_set,
    "hf stream": lambda: hf_set().to_iterable_dataset(),
    "hf tensors": lambda: hf_set().with_format("torch"),
    "hf columns": lambda: (hf_set()["img"], hf_set()["label"]),
    "hf other names": lambda: hf_set().rename_columns({"img": "photo", "label": "kind"}),
    "hf named column": lambda: (hf_set(Y[::-1], fine=Y), "fine"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_examples_and_labels_in_order(form):
    holds(FORMS[form]())


def test_reading_a_data_set_leaves_the_random_state():
    state = torch.get_rng_state()
    holds(TensorDataset(X, torch.tensor(Y)))
    assert torch.equal(state, torch.get_rng_state())


def test_folders_give_names_and_classes(folder):
    assert holds(folder).names == FILES
    assert holds(str(folder / "bee"), slice(4, 8), None).names == [name[4:] for name in FILES[4:8]]
    holds((folder, Y[::-1]), labels=Y[::-1])
    holds(folder / FILES[5], [5], None)
    holds(ImageFolder(folder))


def test_folders_that_are_not_the_networks_classes_give_no_labels(folder):
    (folder / "cat").rename(folder / "bee" / "cat")
    with pytest.warns(ErrorbarWarning, match="not the network's 3 classes"):
        holds(folder, labels=None)
    np.testing.assert_allclose(MONITOR.score(folder), -LOGITS.max(1), atol=1e-5)
    (folder / "ant").rename(folder / "0")
    (folder / "bee").rename(folder / "2")
    holds(folder, labels=[0] * 4 + [2] * 8)


def test_a_table_names_files_and_labels(folder):
    frame = pd.DataFrame({"File": FILES, "Label": Y, "kind": np.array(NAMES)[Y[::-1]]})
    frame.to_csv(table := folder.parent / "labels.csv", index=False, sep=";")
    assert holds(table).names == FILES
    holds((table, "kind"), labels=Y[::-1])
    holds(frame.assign(File=[folder / name for name in FILES]))
    frame.assign(Label=frame.Label.where(frame.index != 2)).to_csv(table, index=False)
    with pytest.raises(eb.InputError, match="'Label' is blank on line 4"):
        MONITOR.read(table)


def test_texts_come_from_tables_and_data_sets(tmp_path):
    net, words = tiny("Bert", "ForSequenceClassification"), texts(12)
    network = eb.ood.Network(net, preprocess=tokenizer())
    monitor = eb.ood.fit(network, words, detector="mls", held_out=0)
    expected = net(**tokenizer()(words, padding=True, return_tensors="pt")).logits.detach()
    frame = pd.DataFrame({"idx": range(12), "sentence": words, "label": Y})
    frame.assign(label=np.array(["cross", "sad", "glad"])[Y]).to_csv(tmp_path / "a.csv")
    data = datasets.Dataset.from_pandas(frame)
    data = data.cast_column("label", datasets.ClassLabel(names=["cross", "sad", "glad"]))
    tokens = data.add_column("input_ids", tokenizer()(words)["input_ids"])
    for form in (tmp_path / "a.csv", data, tokens, tokens.with_format("torch")):
        reading = monitor.read(form)
        np.testing.assert_allclose(reading.logits, expected, atol=1e-4)
        assert reading.labels.tolist() == [2] * 4 + [0] * 4 + [1] * 4  # As the model numbers them.


def test_archives_hold_images_or_features(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=PIXELS[:8], y_train=Y[:8], x_test=PIXELS[8:], y_test=Y[8:])
    holds(tmp_path / "a.npz", slice(8), Y[:8])
    holds(f"{tmp_path}/a.npz:test", slice(8, None), Y[8:])
    np.save(tmp_path / "a.npy", PIXELS)
    holds((tmp_path / "a.npy", Y))
    z = NET[:-1](X).detach().numpy()
    train = {"features_train": z[:8], "logits_train": LOGITS[:8], "labels_train": Y[:8]}
    np.savez(tmp_path / "z.npz", **train, features_test=z[8:], logits_test=LOGITS[8:], y_test=Y[8:])
    monitor = eb.ood.fit(
        None, tmp_path / "z.npz", detector="dknn(k=1, normalise=False)", held_out=0
    )
    reading = monitor.read(f"{tmp_path}/z.npz:test")
    np.testing.assert_allclose(
        reading.scores, np.linalg.norm(z[8:, None] - z[:8], axis=2).min(1), 1e-3
    )
    np.testing.assert_array_equal(reading.logits, LOGITS[8:])
    np.testing.assert_array_equal(reading.labels, Y[8:])


def test_hidden_labels_are_no_labels():
    holds(hf_set([-1] * 12), labels=None)
    holds(hf_set([-1] * 12).to_iterable_dataset(), labels=None)
    some = hf_set([-1, 0] * 6)
    assert len(MONITOR.score(some)) == 12
    with pytest.raises(eb.InputError, match="-1 in place of a class for 6 examples"):
        MONITOR.read(some)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda _: datasets.DatasetDict(train=hf_set()), "has the splits 'train'"),
        (lambda _: hf_set(fine=Y).rename_column("label", "coarse"), "all hold classes"),
        (lambda _: (hf_set(), "lable"), "Did you mean 'label'"),
        (lambda folder: [folder / FILES[0], folder / "lost.png"], "Cannot find 1 file of 2"),
        (lambda folder: folder / "lost", "There is no file or folder"),
        (lambda folder: (folder, Y[:5]), r"\[12, 5\] rows"),
    ],
)
def test_unusable_data_are_refused(folder, data, message):
    with pytest.raises(eb.InputError, match=message):
        MONITOR.read(data(folder))


KNOWN, UNKNOWN = np.r_[0:4, 8:12], np.r_[4:8]


@pytest.mark.parametrize(
    "data",
    [
        lambda _: (X, torch.tensor(Y)),
        lambda _: (PICTURES, Y.tolist()),
        lambda _: {"image": PIXELS, "label": Y},
        lambda _: TensorDataset(X, torch.tensor(Y)),
        lambda _: Subset(Listed({"x": x, "y": y} for x, y in pairs(X)), range(12)),
        lambda _: Stream(pairs()),
        lambda _: hf_set(),
        lambda _: hf_set().to_iterable_dataset(),
        ImageFolder,
    ],
)
def test_classes_are_split_and_renumbered(folder, data):
    known, unknown = eb.ood.split_classes(whole := data(folder), known=[2, 0], renumber=True)
    holds(known, KNOWN, [1] * 4 + [0] * 4)
    holds(unknown, UNKNOWN, Y[UNKNOWN])
    holds(eb.ood.split_classes(whole, unknown=[1])[0], KNOWN, Y[KNOWN])
    holds(eb.ood.split_classes(whole, known=[0], unknown=[1])[1], UNKNOWN, Y[UNKNOWN])
    holds(whole)


def test_classes_are_split_by_name_without_reading_images(folder):
    for data in (folder, ImageFolder(folder), hf_set()):
        known = eb.ood.split_classes(data, unknown=["bee"], renumber=True)[0]
        holds(known, KNOWN, [0] * 4 + [1] * 4)
    assert known.features["label"].names == ["ant", "cat"]
    (folder / FILES[1]).write_text("no image")
    files, labels = eb.ood.split_classes(folder, known="ant")[0]
    assert (files, list(labels)) == ([folder / name for name in FILES[:4]], ["ant"] * 4)


@pytest.mark.parametrize(
    ("data", "choice", "message"),
    [
        ((X, Y), {}, "Say which classes"),
        ((X, Y), {"known": [7]}, "No example has the label 7"),
        ((X, Y), {"known": range(3)}, "on one side"),
        ((X, Y), {"known": [0], "unknown": [0]}, "named once"),
        (X, {"known": [0]}, "must bring labels"),
        (Stream(pairs()), {"unknown": [0], "renumber": True}, "give known="),
    ],
)
def test_an_unusable_split_is_refused(data, choice, message):
    with pytest.raises(eb.InputError, match=message):
        eb.ood.split_classes(data, **choice)


def test_data_sets_are_loaded_by_name(folder, tmp_path):
    datasets.DatasetDict(train=hf_set(Y[::-1]), test=hf_set()).save_to_disk(tmp_path / "saved")
    holds(eb.ood.dataset(f"hf:{tmp_path / 'saved'}", split="test"))
    holds(eb.ood.dataset("hf:imagefolder", data_dir=str(folder), cache_dir=str(tmp_path / "cache")))
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for split, n in (("train", 5), ("t10k", 3)):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, n, 1, 1) + bytes(n)
        )
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, n) + bytes(n))
    sizes = [len(eb.ood.dataset("torchvision:mnist", s, root=tmp_path)) for s in (None, "test")]
    assert sizes == [5, 3]
    for name, split, message in (
        ("CIFAR10", None, "starts with"),
        ("torchvision:CIFAR11", None, "Did you mean"),
        ("torchvision:MNIST", "val", "but not 'val'"),
        ("torchvision:CIFAR10", None, "not found"),
    ):
        with pytest.raises(eb.InputError, match=message):
            eb.ood.dataset(name, split, root=tmp_path)


@pytest.mark.parametrize(
    "text",
    ["{} {}\n", "{}\t{}\r\n", "\n  {}  {} \n"],
)
def test_a_list_of_images_is_a_data_set(folder, text):
    lines = "".join(text.format(name, label) for name, label in zip(FILES, Y, strict=True))
    (folder / "all.txt").write_text(lines, encoding="utf-8-sig")
    holds(folder / "all.txt")
    (folder.parent / "all.txt").write_text(lines.replace("/", "\\"))
    holds(eb.ood.dataset(f"list:{folder.parent / 'all.txt'}", root=folder))
    (folder / "all.txt").write_text(f"{FILES[0]} 0\n{FILES[1]}\n")
    with pytest.raises(eb.InputError, match="Line 2 of"):
        MONITOR.score(folder / "all.txt")


def test_openood_gives_a_comparison_its_sets(tmp_path):
    (lists := tmp_path / "benchmark_imglist" / "cifar10").mkdir(parents=True)
    (images := tmp_path / "images_classic").mkdir()
    with pytest.raises(eb.InputError, match=r"lacks 'train_cifar10\.txt'"):
        eb.ood.openood(tmp_path, "cifar10")
    groups = {"near": ["cifar100", "tin"], "far": ["mnist", "svhn", "texture", "places365"]}
    stems = [f"{split}_cifar10" for split in ("train", "val", "test")]
    stems += ["val_tin", *(f"test_{name}" for names in groups.values() for name in names)]
    for seed, stem in enumerate(stems):
        for number, image in enumerate(pictures(3, seed, size=(32, 40))):
            image.save(images / f"{stem}{number}.png")
        lines = [f"{stem}{n}.png {n if stem.endswith('cifar10') else -1}" for n in range(3)]
        (lists / f"{stem}.txt").write_text("\n".join(lines))
    sets = eb.ood.openood(tmp_path, "cifar10")
    assert list(sets.outliers) == [f"{group}/{name}" for group in groups for name in groups[group]]
    network = eb.ood.Network(NET, preprocess=sets.preprocess)
    found = eb.ood.compare(
        network, sets.train, sets.test, sets.outliers, held_out=sets.held_out, detectors="mls"
    )
    x = np.array([Image.open(images / f"test_svhn{n}.png") for n in range(3)])[:, :, 4:36] / 255
    x = torch.tensor((x - [0.4914, 0.4822, 0.4465]) / [0.2470, 0.2435, 0.2616]).float()
    expected = -NET(x.permute(0, 3, 1, 2)).amax(1).detach()
    np.testing.assert_allclose(found.scores("mls")["far/svhn"], expected, atol=1e-5)
    (images / "test_places3651.png").unlink()
    with pytest.raises(eb.InputError, match=r"1 file of the 3 in .*test_places3651\.png"):
        eb.ood.openood(tmp_path, "cifar10")


def test_a_column_of_texts_may_have_any_name():
    net = tiny("Bert", "ForSequenceClassification")
    words = [text for text in texts(12) if " " in text]
    network = eb.ood.Network(net, preprocess=tokenizer(), images=eb.Images(column="review"))
    monitor = eb.ood.fit(network, words, detector="mls", held_out=0)
    table = pd.DataFrame({"review": words, "text": "a"})
    np.testing.assert_array_equal(monitor.score(table), monitor.score(words))
    with pytest.raises(eb.InputError, match="network takes texts"):
        eb.ood.fit(net, PICTURES)
