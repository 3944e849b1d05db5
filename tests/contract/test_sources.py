"""Each form of input, through each entry point, gives the numbers that the plainest form gives."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from contract_cases import QUICK, barely_trained, summary
from image_cases import CNN, UNET, Items, spots, write
from numpy.testing import assert_allclose
from PIL import Image
from scipy import sparse
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import errorbar as eb
from errorbar.cli import main

pytestmark = [
    barely_trained,
    pytest.mark.filterwarnings("ignore:.*(held-out|trained on|in x too|than chance)"),
    pytest.mark.filterwarnings("ignore:Left out '(column 1|__index_level_0__)'"),
]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 60, 3)).round(3)
Y = (X[..., 0] + X[..., 1] + 0.3 * RNG.normal(size=(2, 60)) > 0).astype(int)
IMAGES, MASKS, COUNTS = (part.reshape(2, 30, *part.shape[1:]) for part in spots(60))
# Sorted by class, since that is the order of a folder for each.
LABELS = np.sort(COUNTS > 2).astype(int)


def frame(x, y):
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(label=y)


def saved(path, save):
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path)
    return path


def pairs(x, y, size=16):
    return ((x[at : at + size], y[at : at + size]) for at in range(0, len(x), size))


def hugging_face(**columns):
    return pytest.importorskip("datasets").Dataset.from_dict(columns)


def in_class_folders(x, y, folder):
    for label in np.unique(y):
        write(folder / str(label), x[y == label])
    return folder


def listed(x, y, folder):
    lines = (f"{path.name} {label}" for path, label in zip(write(folder, x), y, strict=True))
    return saved(folder / "list.txt", lambda path: path.write_text("\n".join(lines)))


def table_of_files(folder, **columns):
    return saved(folder / "files.csv", lambda path: pd.DataFrame(columns).to_csv(path, index=False))


def parquet_folder(table, folder):
    for name, part in ("0", table[:25]), ("1", table[25:]):
        saved(
            folder / f"{name}.parquet", lambda path, part=part: part.to_parquet(path, index=False)
        )
    return folder


# Each makes the arguments x and y, from the inputs, the targets and a folder of its own.
EVERY_KIND = {
    "array": lambda x, y, _: (x, y),
    "pair": lambda x, y, _: ((x, y), None),
    "tensors": lambda x, y, _: (torch.tensor(x), torch.tensor(y)),
    "list of arrays": lambda x, y, _: (list(x), list(y)),
    "dictionary": lambda x, y, _: ({"x": x, "y": y}, None),
    "npz": lambda x, y, at: (saved(at / "all.npz", lambda path: np.savez(path, x=x, y=y)), None),
    "npy": lambda x, y, at: (saved(at / "x.npy", lambda path: np.save(path, x)), y),
    "data set": lambda x, y, _: (TensorDataset(torch.tensor(x), torch.tensor(y)), None),
    "data set of dictionaries": lambda x, y, _: (
        Items(x, y, make=lambda row: {"x": row[0], "y": row[1]}),
        None,
    ),
    "shuffled loader": lambda x, y, _: (DataLoader(Items(x, y), 7, shuffle=True), None),
    "generator of batches": lambda x, y, _: (pairs(x, y), None),
}
OF_LABELS = {
    "list of examples": lambda x, y, _: (list(zip(x, y, strict=True)), None),
    "generator of examples": lambda x, y, _: (zip(x, y, strict=True), None),
}
FORMS = {
    "rows": EVERY_KIND
    | OF_LABELS
    | {
        "nested lists": lambda x, y, _: (x.tolist(), y.tolist()),
        "sparse": lambda x, y, _: (sparse.csr_matrix(x), y),
        "hugging face": lambda x, y, _: (hugging_face(features=x.tolist(), label=y), None),
    },
    "table": {
        "frame": lambda x, y, _: (frame(x, y), "label"),
        "pair": lambda x, y, _: ((frame(x, y), "label"), None),
        "frame and series": lambda x, y, _: (frame(x, y).iloc[:, :3], frame(x, y).label),
        "dictionary": lambda x, y, _: (frame(x, y).to_dict("list"), "label"),
        "dictionary of a frame": lambda x, y, _: ({"x": frame(x, y).iloc[:, :3], "y": y}, None),
        "csv with an index": lambda x, y, at: (saved(at / "t.csv", frame(x, y).to_csv), "label"),
        "parquet with an index": lambda x, y, at: (
            saved(at / "t.parquet", frame(x, y).set_axis(np.arange(len(x)) ** 2).to_parquet),
            "label",
        ),
        "records": lambda x, y, _: (frame(x, y).to_dict("records"), "label"),
        "polars": lambda x, y, _: (pytest.importorskip("polars").from_pandas(frame(x, y)), "label"),
        "arrow": lambda x, y, _: (pytest.importorskip("pyarrow").table(frame(x, y)), "label"),
        "hugging face": lambda x, y, _: (hugging_face(**frame(x, y).to_dict("list")), "label"),
        "generator of frames": lambda x, y, _: (pairs(frame(x, y).iloc[:, :3], y), None),
        "csv": lambda x, y, at: (
            str(saved(at / "t.csv", lambda path: frame(x, y).to_csv(path, index=False))),
            "label",
        ),
        "xlsx": lambda x, y, at: (
            saved(at / "t.xlsx", lambda path: frame(x, y).to_excel(path, index=False)),
            "label",
        ),
        "parquet": lambda x, y, at: (saved(at / "t.parquet", frame(x, y).to_parquet), "label"),
        "folder of parquet": lambda x, y, at: (parquet_folder(frame(x, y), at), "label"),
    },
    "images": EVERY_KIND
    | OF_LABELS
    | {
        "pillow": lambda x, y, _: (list(map(Image.fromarray, x)), y),
        "data set of pillow": lambda x, y, _: (Items(map(Image.fromarray, x), y), None),
        "files": lambda x, y, at: (write(at, x), y),
        "series of files": lambda x, y, at: (pd.Series(map(str, write(at, x))), y),
        "folder": lambda x, y, at: (write(at, x)[0].parent, y),
        "class folders": lambda x, y, at: (in_class_folders(x, y, at), None),
        "list in a file": lambda x, y, at: (listed(x, y, at), None),
        "table of files": lambda x, y, at: (
            table_of_files(at, file=[path.name for path in write(at, x)], label=y),
            "label",
        ),
        "hugging face": lambda x, y, _: (
            hugging_face(image=list(map(Image.fromarray, x)), label=y),
            None,
        ),
    },
    "pixels": EVERY_KIND
    | {
        "files": lambda x, y, at: (write(at / "x", x), write(at / "y", y)),
        "folders": lambda x, y, at: (write(at / "x", x)[0].parent, write(at / "y", y)[0].parent),
        "table of files": lambda x, y, at: (
            table_of_files(at, file=write(at / "x", x), mask=write(at / "y", y)),
            "mask",
        ),
    },
}
DATA = {"rows": (X, Y), "table": (X, Y), "images": (IMAGES, LABELS), "pixels": (IMAGES, MASKS)}
IMAGE_SETTINGS = {"images": eb.Images(mean=0.3, std=0.3)}
SETTINGS = {
    "rows": {"task": "classification"},
    "table": {"task": "classification"},
    "images": {"task": "classification", **IMAGE_SETTINGS},
    "pixels": {"task": "segmentation", **IMAGE_SETTINGS},
}
NETS = {"images": CNN, "pixels": UNET}


def trained(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if kind in ("rows", "table"):
            return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
        return NETS[kind].build(1, 2).eval()


def plainest(kind, part):
    return next(iter(FORMS[kind].values()))(*(values[part] for values in DATA[kind]), None)


def as_one(x, y):
    """Return the data as a single argument."""
    return x if y is None else (x, y)


def numbers_of(model, kind):
    return summary(model.predict(plainest(kind, 1)[0]))


@cache
def model_of(kind):
    settings = {"method": "single", "net": NETS.get(kind), "training": QUICK, **SETTINGS[kind]}
    return eb.fit(*plainest(kind, 0), **settings)


# Each takes the kind, and a function that gives the training data, or with 1 the new data.
def fit(kind, data):
    settings = {"method": "single", "net": NETS.get(kind), "training": QUICK, **SETTINGS[kind]}
    return numbers_of(eb.fit(*data(0), **settings), kind)


def wrap(kind, data):
    held_out = as_one(*data(1))
    model = eb.wrap(trained(kind), *data(0), held_out=held_out, method="single", **SETTINGS[kind])
    return numbers_of(model, kind)


def predict(kind, data):
    x, y = data(1)
    if kind == "pixels" and isinstance(y, str):  # Two columns name files, so it must be told.
        x = pd.read_csv(x).drop(columns=y)
    return summary(model_of(kind).predict(x))


def evaluate(kind, data):
    return model_of(kind).evaluate(*data(1))["nll"].value


def calibrate(kind, data):
    return numbers_of(model_of(kind).calibrate(*data(1), method="temperature"), kind)


def monitor(kind, data):
    settings = {"detector": "mahalanobis", "held_out": as_one(*data(1))}
    found = eb.ood.fit(model_of(kind), *data(0), **settings)
    return np.append(found.score(data(1)[0]), found.held_out_scores)


def monitor_of_a_network(kind, data):
    network = eb.ood.Network(
        trained(kind), images=IMAGE_SETTINGS["images"] if kind in NETS else None
    )
    found = eb.ood.fit(network, *data(0), detector="mahalanobis", held_out=as_one(*data(1)))
    return np.append(found.score(as_one(*data(1))), found.held_out_scores)


def compare(kind, data):
    settings = {"net": NETS.get(kind), "training": QUICK, **SETTINGS[kind]}
    return eb.compare(*data(0), methods=["single"], folds=2, seeds=1, **settings).results["nll"]


ENTRIES = [fit, wrap, predict, evaluate, calibrate, monitor, monitor_of_a_network, compare]


@cache
def expected(kind, entry):
    return entry(kind, lambda part: plainest(kind, part))


@pytest.mark.parametrize(
    ("kind", "entry", "form"),
    [
        pytest.param(kind, entry, form, id=f"{kind}-{entry.__name__}-{form}")
        for kind, forms in FORMS.items()
        for entry in ENTRIES
        for form in list(forms)[1:]
        if not (kind == "pixels" and entry in (monitor, monitor_of_a_network))
    ],
)
def test_every_form_gives_the_same_numbers(kind, entry, form, tmp_path):
    folders = (tmp_path / str(index) for index in itertools.count())
    found = entry(kind, lambda i: FORMS[kind][form](*(v[i] for v in DATA[kind]), next(folders)))
    assert_allclose(found, expected(kind, entry), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("rows", "npz"),
        *(("table", form) for form in ("csv", "xlsx", "parquet", "folder of parquet")),
        *(
            ("images", form)
            for form in ("npz", "class folders", "list in a file", "table of files")
        ),
    ],
)
def test_the_command_takes_every_form_that_is_a_path(kind, form, tmp_path):
    path, target = FORMS[kind][form](*(values[0] for values in DATA[kind]), tmp_path / "data")
    data = [str(path), *["--target", target] * bool(target)]
    data += ["--image-column", "file"] * (form == "table of files")
    model, monitored = str(tmp_path / "model.errorbar"), str(tmp_path / "monitored.errorbar")
    flags = ["--method", "single", "--task", "classification", "--epochs", "1"]
    assert main(["fit", *data, *flags, "--out", model]) == 0
    settings = {"method": "single", "task": "classification", "training": eb.Training(epochs=1)}
    plain = eb.fit(*plainest(kind, 0), **settings)
    assert_allclose(numbers_of(eb.load(model), kind), numbers_of(plain, kind), atol=1e-5)

    flags = ["--net", model, "--inside", "--detector", "energy", "--out", monitored]
    assert main(["ood", "fit", *data, *flags, "--false-alarm-rate", "0.3"]) == 0
    new = plainest(kind, 1)[0]
    scores = eb.ood.fit(plain, *plainest(kind, 0), detector="energy").score(new)
    assert_allclose(eb.load(monitored).monitor.score(new), scores, atol=1e-5)


def test_predictions_keep_the_index_of_rows_and_the_names_of_files(tmp_path):
    table = frame(X[1], Y[1]).set_axis(np.arange(60)[::-1] + 100)
    assert model_of("table").predict(table).to_frame().index.equals(table.index)
    folder = in_class_folders(IMAGES[1], LABELS[1], tmp_path)
    names = model_of("images").predict(folder).to_frame().index
    assert [names[0], names[-1]] == ["0/0.png", f"1/{LABELS[1].sum() - 1}.png"]
    files = [str(folder / name) for name in names[::-1]]
    assert model_of("images").predict(files)[2:].to_frame().index.tolist() == files[2:]


@pytest.mark.parametrize("name", ["y", "group", "time"])
@pytest.mark.parametrize("tabular", [True, False])
def test_an_argument_whose_rows_are_in_another_order_is_refused(name, tabular):
    table = frame(X[0], Y[0])
    given = {"y": table.pop("label"), "group": table.index.to_series() // 4}
    given["time"] = table.index.to_series() * 1.0
    given[name] = given[name][::-1]
    with pytest.raises(eb.InputError, match="in another order"):
        eb.fit(table if tabular else X[0], **given)


def test_a_monitor_of_a_network_matches_columns_by_name(tmp_path):
    net, new = trained("table"), frame(X[1], Y[1])
    eb.ood.fit(net, frame(X[0], Y[0]), "label", detector="mahalanobis").save(tmp_path / "monitor")
    loaded = eb.ood.load(tmp_path / "monitor", net)
    assert_allclose(loaded.score(new.iloc[:, ::-1]), loaded.score(X[1]), rtol=1e-5)
    with pytest.raises(eb.InputError, match="'b'"):
        loaded.score(new.drop(columns="b"))


def test_a_network_that_was_wrapped_on_a_table_takes_its_columns_by_name(tmp_path):
    net, table = trained("table"), frame(X[0], Y[0]).assign(c=1.0)
    model = eb.wrap(net, table, "label", method="single", calibrate=False, check=False)
    model.save(tmp_path / "model")
    truth = net(torch.tensor(X[1]).float()).softmax(1).detach()
    for x in X[1], frame(X[1], Y[1]).iloc[:, ::-1]:
        assert_allclose(eb.load(tmp_path / "model").predict(x).probs, truth, atol=1e-6)


def test_tables_that_are_written_or_read_keep_the_index(tmp_path):
    model, index = model_of("table"), pd.Index([f"P{i}" for i in range(60)][::-1], name="patient")
    table = frame(X[0], Y[0]).set_axis(index)
    table.to_parquet(tmp_path / "new.parquet")
    monitor, chunks = eb.ood.fit(model, *plainest("table", 0)), []
    eb.files.write_predictions(model, table, chunks.append)
    found = [*chunks, monitor.read(table).to_frame()]
    for one in [*found, model.predict(tmp_path / "new.parquet").to_frame()]:
        pd.testing.assert_index_equal(one.index.astype(object), index.astype(object))
    for _ in range(2):
        eb.files.write_predictions(model, table, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", index_col="patient")
    pd.testing.assert_frame_equal(written.iloc[:, :4], table, check_index_type=False)
    assert "'patient' is no feature" in str(eb.fit(table, "label", method="single", training=QUICK))


def test_rows_that_share_most_labels_must_be_in_step():
    y = pd.Series(np.arange(20.0), index=[f"S{i}" for i in range(20)])
    p = eb.Normal(y.drop("S5"), 1)
    with pytest.raises(eb.InputError, match="in another order"):
        p.log_prob(y.drop("S9"))
    lagged = eb.Normal(y[:-1], 1).cdf(y[1:])
    renumbered = eb.Normal(y[:-1].reset_index(drop=True), 1).cdf(y[1:].set_axis(range(19, 0, -1)))
    assert_allclose([lagged, renumbered], 0.8413447)


def test_no_key_or_repeated_name_is_lost():
    with pytest.raises(eb.InputError, match="name the one to predict"):
        eb.fit({"x": X[0, :, 0], "z": X[0, :, 1], "y": Y[0]})
    table = frame(X[0], Y[0]).set_axis(["a", "a", "c", "label"], axis="columns")
    assert "'a.1'" in str(eb.fit(table, "label", method="single", training=QUICK))


def test_targets_are_picked_by_name_from_an_arrow_table():
    table = frame(X[0], Y[0])
    p = eb.fit(table, ["a", "b"], method="single", training=QUICK).predict(table)
    arrow = pytest.importorskip("pyarrow").table(table.iloc[:, ::-1])
    assert_allclose(p.cdf(arrow), p.cdf(X[0, :, :2]))


@pytest.mark.parametrize("fitted_on", ["folders", "data set"])
def test_numbered_classes_are_matched_by_name(fitted_on, tmp_path):
    image_folder = pytest.importorskip("torchvision.datasets").ImageFolder
    y = np.repeat([1, 2, 10], 10)  # torchvision numbers them 0, 2 and 1.
    x = np.repeat(IMAGES[0][..., None], 3, axis=-1)
    whole = in_class_folders(x, y, tmp_path / "whole")
    part = in_class_folders(x[10:], y[10:], tmp_path / "part")  # Here they are 1 and 0.
    data = whole if fitted_on == "folders" else image_folder(whole)
    model = eb.fit(data, method="single", net=CNN, training=QUICK, task="classification")
    model.save(tmp_path / "model")
    model = eb.load(tmp_path / "model")
    truth = -np.log(model.predict(x[10:]).probs[np.arange(20), np.repeat([2, 1], 10)]).mean()
    forms = [part, image_folder(part), *[(x[10:], y[10:])] * (fitted_on == "folders")]
    assert_allclose([model.evaluate(form)["nll"].value for form in forms], truth, rtol=1e-5)
    with pytest.raises(eb.InputError, match="their labels disagree"):
        eb.wrap(CNN.build(3, 3), image_folder(whole), held_out=image_folder(part))


def test_numbers_that_may_be_names_or_positions_are_refused(tmp_path):
    y = np.arange(30) % 11
    folder = in_class_folders(IMAGES[0], y, tmp_path)
    model = eb.fit(folder, method="single", net=CNN, training=QUICK)
    with pytest.raises(eb.InputError, match="pass them as text"):
        model.evaluate(IMAGES[0], y)


def test_a_row_of_units_must_agree_with_that_of_training(tmp_path):
    def file(units):
        body = frame(X[0], Y[0]).to_csv(index=False, header=False)
        (path := tmp_path / "t.csv").write_text(f"a,b,c,label\n{units}\n{body}")
        return path

    eb.fit(file("kg,mm,s,-"), "label", method="single", training=QUICK).save(tmp_path / "model")
    model = eb.load(tmp_path / "model")
    with pytest.warns(eb.ErrorbarWarning, match="Skipped the units"):
        found = model.predict(file("[KG],(mm),-,-"))
    assert_allclose(found.probs, model.predict(frame(X[0], Y[0])).probs)
    with pytest.raises(eb.InputError, match="gives 'a' in lb, but training had it in kg"):
        model.predict(file("lb,mm,s,-"))
