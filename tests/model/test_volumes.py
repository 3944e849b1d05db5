"""Volumes, against networks that are run directly and files as nibabel and tifffile read them."""

import gzip
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from contract_cases import METHODS, barely_trained, small
from nibabel import orientations
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from torch import nn

import errorbar as eb
from errorbar.cli import main
from errorbar.data.images.alignment import Alignment
from errorbar.data.images.sets import of_files
from errorbar.model.model import predictor_of
from errorbar.model.predicting import tiler

pytestmark = barely_trained

SIZE, SPACING = (10, 12, 14), (1.0, 2.0, 3.0)
AFFINE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2) * SPACING, [-5, 7, 30])
BRIEF = {"training": eb.Training(epochs=1), "net": eb.nets.UNet(widths=(2, 2))}
AS_IT_IS = eb.Images(mean=0, std=1)


def smooth(n, size=SIZE, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, *size))
    return (12 * ndimage.gaussian_filter(noise, (0, 1.5, 1.5, 1.5))).astype(np.float32)


def network():
    """It tells each direction of each axis from the others."""
    with torch.random.fork_rng():
        torch.manual_seed(1)
        layer = nn.Conv3d(1, 3, 3, padding=1)
    layer.weight.data *= 8
    return nn.Sequential(layer)


NET = network()


def logits(x):
    return NET(torch.from_numpy(x)[:, None]).detach().movedim(1, -1).numpy()


def labels(x, seed=0):
    """Drawn from the network's own probabilities."""
    luck = np.random.default_rng(seed).gumbel(size=(*x.shape, 3))
    return (logits(x) + luck).argmax(-1).astype(np.uint8)


def save(path, values, affine=AFFINE, *, axes="RAS", unit="mm", dtype=None):
    """Store the same volume with its axes pointing elsewhere, by nibabel's own means."""
    image = nib.Nifti1Image(values, affine, dtype=dtype or values.dtype)
    image = image.as_reoriented(turn_to(axes))
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(exist_ok=True)
    nib.save(image, path)
    return path


def turn_to(axes):
    return orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", axes)))


def save_all(folder, volumes, **options):
    for index, values in enumerate(volumes):
        save(folder / f"case_{index}.nii.gz", values, **options)
    return folder


X = smooth(32)
Y = labels(X)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    parts = {"x": X[:12], "y": Y[:12], "x_held": X[12:30], "y_held": Y[12:30]}
    x, y, *held_out = (save_all(folder / name, values) for name, values in parts.items())
    options = {"method": "single", "task": "segmentation", "images": AS_IT_IS}
    eb.wrap(NET, x, y, held_out=tuple(held_out), **options).save(folder / "model.errorbar")
    return eb.load(folder / "model.errorbar")


@pytest.mark.parametrize("at_once", [1, 2**13, 2**17])
def test_tiles_leave_no_seam(model, monkeypatch, at_once):
    monkeypatch.setattr(tiler, "_PIXELS_AT_ONCE", at_once)
    x = smooth(1, (23, 31, 27), seed=1)
    assert_array_equal(model.predict(x).label, logits(x).argmax(-1))


@pytest.mark.parametrize("axes", ["RAS", "LPS", "PSL", "IRA"])
def test_a_scan_is_predicted_alike_in_any_orientation_and_in_its_own_order(model, tmp_path, axes):
    scan = save(tmp_path / "scan.nii", X[-1], axes=axes)
    expected = orientations.apply_orientation(logits(X[-1:])[0].argmax(-1), turn_to(axes))
    assert_array_equal(model.predict(scan).label[0], expected)
    assert_array_equal(next(model.draws(scan))[0], expected)
    mask = save(tmp_path / "mask.nii", Y[-1], axes="ALI")
    accuracy = (logits(X[-1:]).argmax(-1) == Y[-1]).mean()
    assert model.evaluate([scan], [mask])["accuracy"].value == pytest.approx(accuracy)


def test_training_scans_may_differ_in_orientation(tmp_path):
    for index in range(12):
        save(tmp_path / "x" / f"{index}.nii", X[index], axes="SLP" if index % 3 == 0 else "RAS")
        save(tmp_path / "y" / f"{index}_seg.nii.gz", Y[index], axes="LPS")
    mixed = eb.fit(tmp_path / "x", tmp_path / "y", task="segmentation", **BRIEF)
    plain = eb.fit(X[:12], Y[:12], task="segmentation", **BRIEF)
    assert_allclose(mixed.predict(X[-1:]).probs, plain.predict(X[-1:]).probs, atol=1e-5)


def test_finer_voxels_are_resampled_and_give_the_same_millilitres(model, tmp_path):
    thirds = AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 1 / 3]), [0, 0, -1 / 3])
    fine = save(tmp_path / "fine.nii", X[-1].repeat(3, axis=2), thirds, axes="SAL")
    probs = model.predict(X[-1:]).probs[0]
    probs = ndimage.zoom(probs, (1, 1, 3, 1), order=1, mode="nearest", grid_mode=True)
    expected = orientations.apply_orientation(probs, turn_to("SAL"))
    assert_allclose(model.predict(fine).probs[0], expected, atol=1e-5)
    middles = model.measure([fine, save(tmp_path / "scan.nii", X[-1])]).quantile(0.5)
    assert_allclose(middles[0], middles[1], rtol=0.05)


def balls(folder, thickness, n):
    """Save scans of bright balls and their masks, and return both folders and the millilitres."""
    rng, sides = np.random.default_rng(0), np.array([2, 2, thickness])
    size = np.rint(40 / sides).astype(int)
    points = (np.moveaxis(np.indices(size), 0, -1) - (size - 1) / 2) * sides
    distances = np.linalg.norm(points - rng.uniform(-3, 3, (n, 1, 1, 1, 3)), axis=-1)
    y = (distances < rng.uniform(8, 13, (n, 1, 1, 1))).astype(np.uint8)
    x, affine = (y + rng.normal(0, 0.02, y.shape)).astype(np.float32), np.diag([*sides, 1.0])
    folder.mkdir()
    folders = [save_all(folder / name, a, affine=affine) for name, a in {"x": x, "y": y}.items()]
    return *folders, y.sum((1, 2, 3)) * sides.prod() / 1000


@pytest.mark.parametrize(("threshold", "calibrate"), [(0.5, True), (0.5, False), (0.15, True)])
def test_resampled_scans_get_the_volume_of_their_map(tmp_path, threshold, calibrate):
    """Each threshold is exact in training, but the low one takes a blurred edge for the ball."""
    net = nn.Conv3d(1, 2, 1)
    net.weight.data = torch.tensor([0, 100.0]).view(2, 1, 1, 1, 1)
    net.bias.data = torch.tensor([0, -100 * threshold])
    options = {"method": "single", "task": "segmentation", "images": AS_IT_IS}
    model = eb.wrap(net, *balls(tmp_path / "4", 4, 20)[:2], calibrate=calibrate, **options)
    for thickness in 3.6, 4.4:
        scans, _, truth = balls(folder := tmp_path / str(thickness), thickness, 3)
        eb.files.write_predictions(model, scans, folder / "maps")
        table = pd.read_csv(folder / "maps/summary.csv")
        maps = [nib.load(path).get_fdata() for path in sorted(folder.glob("maps/label/*"))]
        assert_allclose(table["volume_1"], np.sum(maps, (1, 2, 3)) * 0.004 * thickness, rtol=0.01)
        if threshold == 0.5:
            assert table["volume_1"].sum() == pytest.approx(truth.sum(), rel=0.04)
        if calibrate:
            assert ((table["volume_1_lower"] < truth) & (truth < table["volume_1_upper"])).all()


def test_resampling_keeps_each_value_in_its_place(tmp_path):
    """Linear interpolation is exact on a ramp, whose values are here the voxels' coordinates."""

    def ramp(name, affine, size):
        points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(size), 0, -1))
        return save(tmp_path / name, (points @ [1, 2, 3]).astype(np.float32), affine, axes=name[:3])

    usual = ramp("RAS.nii", AFFINE, SIZE)
    steps = np.array([2, 1 / 2, 2 / 3])
    other = AFFINE @ nib.affines.from_matvec(np.diag(steps), (steps - 1) / 2)
    first, second = of_files([usual, ramp("ILP.nii", other, (5, 24, 21))], volumes=True)
    aligned = Alignment.of([first])(second)
    assert_allclose(aligned.pixels[1:-1], first.pixels[1:-1], atol=1e-3)
    assert aligned.place.millilitres == pytest.approx(0.006)


def test_far_larger_voxels_are_flagged_and_a_wrong_unit_is_refused(model, tmp_path):
    thick = save(tmp_path / "thick.nii", X[-1, :, :, ::2], AFFINE @ np.diag([1, 1, 2, 1]))
    assert "larger voxels" in model.predict(thick).flags[0]
    with pytest.raises(eb.InputError, match=r"voxels of 0.001 by 0.002 by 0.003 mm, but .* unit"):
        model.predict(save(tmp_path / "tiny.nii", X[-1], unit="micron"))


@pytest.mark.parametrize(("unit", "factor"), [("unknown", 1), ("meter", 1e-3), ("micron", 1e3)])
def test_millilitres_are_voxels_times_their_size(model, tmp_path, unit, factor):
    affine = np.diag([factor] * 3 + [1]) @ AFFINE
    scan = save(tmp_path / "scan.nii", X[-1], affine, unit=unit)
    in_voxels = model.measure(X[-1:]).quantile([0.05, 0.95])
    assert_allclose(model.measure(scan).quantile([0.05, 0.95]), in_voxels * 0.006, rtol=1e-4)
    mask = save(tmp_path / "mask.nii", Y[-1], affine, unit="unknown")
    assert model.evaluate([scan], [mask])["accuracy"].value > 0.5


def test_intervals_hold_the_true_volumes(model):
    x = smooth(100, seed=2)
    y, volumes = labels(x, seed=2), model.measure(x)
    assert volumes.names == ("volume_0", "volume_1", "volume_2", "volume_foreground")
    truth = np.stack([(part).sum((1, 2, 3)) for part in (y == 0, y == 1, y == 2, y > 0)], axis=1)
    lower, upper = volumes.interval(0.9)
    # Eighteen scans set the width, so the coverage itself has a standard deviation of about 0.07.
    assert (((lower <= truth) & (truth <= upper)).mean(0) > 0.75).all()
    errors = (truth - volumes.quantile(0.5)).std(0)
    assert ((upper - lower).mean(0) < 2 * 3.29 * errors).all()


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_maps_have_the_header_of_their_scan(model, tmp_path, kind):
    values = X[-1].copy()
    values[0] = np.nan
    scan = kind(values, AFFINE).as_reoriented(turn_to("PIL"))
    scan.set_qform(nib.affines.from_matvec(np.eye(3), [1, 2, 3]) @ scan.affine, "scanner")
    scan.set_sform(scan.affine, "mni")
    scan.header.set_xyzt_units("mm", "sec")
    nib.save(scan, path := tmp_path / "a.b.nii.gz")
    eb.files.write_predictions(model, path, tmp_path / "maps", draws=True)
    before = (tmp_path / "maps/label/a.b.nii.gz").read_bytes()
    with pytest.warns(eb.ErrorbarWarning, match="earlier maps"):
        eb.files.write_predictions(model, path, tmp_path / "maps")
    assert (tmp_path / "maps/label/a.b.nii.gz").read_bytes() == before

    p, gaps = model.predict(path), np.isnan(scan.get_fdata())
    label = np.where(gaps, 255, p.label[0])
    maps = {"label": label, "draws": label, "total": np.where(gaps, np.nan, p.entropy[0])}
    for name, expected in maps.items():
        written = nib.load(tmp_path / "maps" / name / "a.b.nii.gz")
        assert_allclose(written.get_fdata(), expected, atol=1e-6)
        for form in "get_qform", "get_sform":
            ours, theirs = (getattr(one, form)(coded=True) for one in (written, nib.load(path)))
            assert_array_equal(ours[0], theirs[0])
            assert ours[1] == theirs[1]
        assert written.header.get_xyzt_units()[0] == "mm"
    row = pd.read_csv(tmp_path / "maps/summary.csv").iloc[0]
    assert (row["image"], row["volume_unit"]) == ("a.b", "millilitre")
    assert row["volume_0"] + row["volume_foreground"] == pytest.approx(0.006 * (~gaps).sum(), 1e-3)


def test_a_users_own_mask_is_not_replaced(model, tmp_path):
    save(tmp_path / "label/scan.nii.gz", Y[0])
    with pytest.raises(eb.InputError, match=r"scan\.nii\.gz"):
        eb.files.write_predictions(model, save(tmp_path / "scan.nii", X[0]), tmp_path)


def test_a_slope_is_applied_and_labels_may_be_floats_or_scaled(model, tmp_path):
    scan = save(tmp_path / "scan.nii", X[-1], dtype=np.int16)
    assert nib.load(scan).dataobj.slope < 1e-3
    assert_allclose(model.predict(scan).probs, model.predict(X[-1:]).probs, atol=2e-3)
    expected = (model.predict(scan).label == Y[-1]).mean()
    for dtype in np.float32, np.uint8, np.int16:
        mask = save(tmp_path / "mask.nii", Y[-1] * (1 - 1e-6), dtype=dtype)
        assert (nib.load(mask).get_fdata() % 1).any()
        assert model.evaluate([scan], [mask])["accuracy"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "affine", "message"),
    [
        (Y[0], np.eye(4), "another grid .*resample_from_to"),
        (Y[0], AFFINE @ nib.affines.from_matvec(np.eye(3), [0.5, 0, 0]), "another grid"),
        (Y[0, ::2], AFFINE @ np.diag([2, 1, 1, 1]), "5 by 12 by 14 voxels of 2 by 2 by 3 mm"),
        (ndimage.gaussian_filter(Y[0] * 1.0, 1), AFFINE, "whole numbers.*nearest neighbour"),
        (np.eye(3, dtype=np.uint8)[Y[0]], AFFINE, "3 channels, and a mask has one"),
    ],
)
def test_masks_that_would_be_misread_are_refused(model, tmp_path, values, affine, message):
    scan, mask = save(tmp_path / "scan.nii", X[0]), save(tmp_path / "mask.nii", values, affine)
    with pytest.raises(eb.InputError, match=message):
        model.evaluate([scan], [mask])


def test_scans_that_cannot_be_read_are_refused(model, tmp_path, monkeypatch):
    mirrored = nib.Nifti1Image(X[0], AFFINE)
    mirrored.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1)
    nib.save(mirrored, tmp_path / "mirrored.nii")
    whole = save(tmp_path / "whole.nii", X[0])
    (tmp_path / "short.nii.gz").write_bytes(gzip.compress(whole.read_bytes())[:-500])
    save(tmp_path / "series.nii", np.zeros((*SIZE, 2, 2)))
    save(tmp_path / "two.nii", np.zeros((*SIZE, 2)))
    tifffile.imwrite(tmp_path / "flat.tif", X[0, 0])
    messages = {"mirrored.nii": "left and right", "short.nii.gz": "cut short", "two.nii": "2 bands"}
    messages |= {"series.nii": "one of channels", "flat.tif": "a volume has three axes"}
    for name, message in messages.items():
        with pytest.raises(eb.InputError, match=f"{name}.*{message}"):
            model.predict(tmp_path / name)
    with pytest.raises(eb.InputError, match=r"x\[None\]"):
        model.predict(X[0])
    tifffile.imwrite(tmp_path / "mask.tif", Y[0])
    with pytest.raises(eb.InputError, match="only one is NIfTI"):
        model.evaluate([whole], [tmp_path / "mask.tif"])
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(ImportError, match=r"errorbar\[nifti\]"):
        model.predict(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "instances"}, "a class or a number for each voxel"),
        ({"net": "smp:unet/resnet18"}, "flat images, not volumes"),
        ({"method": "prob_unet"}, "flat maps, not volumes"),
        ({"images": eb.Images(tile=(8, 4))}, "3 sides"),
    ],
)
def test_what_takes_only_flat_images_says_so(tmp_path, options, message):
    scans = save_all(tmp_path, X[:12])
    with pytest.raises(eb.InputError, match=message):
        eb.fit(scans, Y[:12], **{"task": "segmentation"} | options)


def test_one_label_for_a_scan_is_refused(tmp_path):
    with pytest.raises(eb.InputError, match="For other targets, pass arrays"):
        eb.fit(save_all(tmp_path, X[:12]), np.arange(12) % 2 == 0)


def test_a_last_layer_that_reaches_over_slices_is_wrapped():
    """With so many voxels, the posterior of its weights is close to the network itself."""
    model = eb.wrap(NET, X[:12, None], Y[:12], task="segmentation", calibrate=False)
    p, plain = model.predict(X[-1:, None]), eb.Categorical(logits=logits(X[-1:]))
    assert np.abs(p.probs - plain.probs).mean() < 0.02
    assert (p.mutual_information > 0).mean() > 0.9


def test_each_channel_of_mri_may_have_any_scale_but_ct_keeps_its_units(tmp_path):
    mri = np.exp(np.stack([X[:13], -X[:13]], axis=-1) / 4)
    scales = 10 ** np.random.default_rng(0).uniform(0, 4, (13, 1, 1, 1, 2)).astype(np.float32)
    wild = eb.fit(save_all(tmp_path, (mri * scales)[:12]), Y[:12], task="segmentation", **BRIEF)
    tame = eb.fit(np.moveaxis(mri[:12], -1, 1), Y[:12], task="segmentation", **BRIEF)
    new = save(tmp_path / "new.nii", (mri * scales)[12])
    assert_allclose(wild.predict(new).probs, tame.predict(mri[12:]).probs, atol=1e-3)
    vessels = np.where(mri > np.quantile(mri[12], 0.995, axis=(0, 1, 2)), 10 * mri, mri)[12:]
    inputs = predictor_of(tame).record.inputs
    assert_allclose(inputs.exposure(vessels[0]), inputs.exposure(mri[12]))
    ct = eb.fit(300 * X[:12], Y[:12], task="segmentation", **BRIEF)
    assert "far brighter" in ct.predict(300 * X[-1:] + 3000).flags[0]


STACKS = {
    "plain": lambda path, v: tifffile.imwrite(path, v),
    "imagej": lambda path, v: tifffile.imwrite(path, v, imagej=True, metadata={"axes": "ZYX"}),
    "ome": lambda path, v: tifffile.imwrite(path, v, ome=True, metadata={"axes": "ZYX"}),
    "page by page": lambda path, v: [tifffile.imwrite(path, page, append=True) for page in v],
}


def test_tiff_stacks_and_arrays_of_any_size_give_one_model(tmp_path):
    cuts = [np.s_[: 7 + k % 4, k % 3 :] for k in range(12)]
    x, y = ([one[cut] for one, cut in zip(each, cuts, strict=False)] for each in (X, Y))
    for name, volumes in {"x": x, "y": y}.items():
        (tmp_path / name).mkdir()
        for index, values in enumerate(volumes):
            [*STACKS.values()][index % 4](tmp_path / name / f"{index}.tif", values)
    of_files = eb.fit(tmp_path / "x", tmp_path / "y", task="segmentation", **BRIEF)
    pairs = [(torch.tensor(a)[None], torch.tensor(b)) for a, b in zip(x, y, strict=True)]
    loader = torch.utils.data.DataLoader(pairs)
    expected = of_files.predict(tmp_path / "x/1.tif")
    for data in (x, y), (loader,):
        model = eb.fit(*data, task="segmentation", **BRIEF)
        assert_allclose(model.predict([x[1]]).probs, expected.probs, atol=1e-5)
    np.save(tmp_path / "1.npy", x[1])
    eb.files.write_predictions(of_files, tmp_path / "1.npy", tmp_path / "maps", draws=True)
    assert_array_equal(tifffile.imread(tmp_path / "maps/label/1.tif"), expected.label[0])
    draws = tifffile.imread(tmp_path / "maps/draws/1.tif")
    assert_array_equal(draws.swapaxes(0, 1), next(of_files.draws([x[1]])))


def test_numbers_for_each_voxel(tmp_path):
    y = np.stack([X, -2 * X], axis=1)[:12] + 0.01 * smooth(24, seed=1).reshape(12, 2, *SIZE)
    model = eb.fit(X[:12, None], y, **BRIEF)
    assert (model.task, model.predict(X[-1:]).shape) == ("pixel_regression", (1, 2, *SIZE))
    stack = np.stack([X[-1], -X[-1]], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    both = eb.fit(np.stack([X, -X], axis=1)[:12], y, **BRIEF)
    eb.files.write_predictions(both, tmp_path / "a.tif", tmp_path / "maps")
    mean = tifffile.imread(tmp_path / "maps/mean/a.tif")
    assert_allclose(mean, np.stack([X[-1], -2 * X[-1]], axis=1), atol=0.02)
    sums = both.measure(tmp_path / "a.tif").quantile(0.5)[0]
    assert_allclose(sums, np.array([1, -2]) * X[-1].sum(), atol=10)
    # Three axes of numbers are bands, unless the user says otherwise.
    deep = eb.fit(X[:12], y[:, 1], images=eb.Images(dimensions=3), **BRIEF)
    assert_allclose(deep.predict(X[-1:, :7]).mean, -2 * X[-1:, :7], atol=0.02)


def test_a_sum_is_over_the_voxels_of_the_file(tmp_path):
    scans = save_all(tmp_path / "x", X[:12] + 5)
    model = eb.fit(scans, X[:12] + 5 + 0.01 * smooth(12, seed=1), **BRIEF)
    halves = AFFINE @ np.diag([0.5, 1, 1, 1])
    fine = save(tmp_path / "fine.nii", (X[-1] + 5).repeat(2, axis=0), halves)
    assert model.measure(fine).quantile(0.5).item() == pytest.approx(2 * (X[-1] + 5).sum(), 0.01)


def test_draws_of_a_turned_scan_err_together_as_they_did_in_training(tmp_path):
    """Only the first slices are noisy together, so those of a mirrored file are its last."""
    rng = np.random.default_rng(0)
    x = smooth(52, size=(6, 5, 5))
    noise = rng.normal(size=x.shape)
    noise[:, :3] = rng.normal(size=(52, 1, 1, 1))
    scans, y = sorted(save_all(tmp_path, x).iterdir(), key=lambda p: int(p.name[5:-7])), x + noise
    model = eb.fit(scans[:12], y[:12], held_out=(scans[12:], y[12:]), **BRIEF)
    draws = model.predict(save(tmp_path / "new.nii", x[0], axes="LAS")).sample(200, seed=0)[:, 0]
    assert draws[:, 3:].mean((1, 2, 3)).std() > 2 * draws[:, :3].mean((1, 2, 3)).std()


def test_masks_are_mirrored_and_turned_with_their_volumes():
    x, images = X[:12, :, :, :12], eb.Images(augment=["flip", "vertical_flip", "rotate"])
    options = {"method": "single", "training": eb.Training(epochs=100, learning_rate=0.2)}
    model = eb.fit(x, x > 0, net=nn.Conv3d(1, 2, 1), images=images, **options)
    assert model.held_out["accuracy"].value > 0.95


FLAT = ("vae", "prob_unet")


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [k for k, cls in METHODS.items() if "segmentation" in cls.tasks and k not in FLAT]
)
def test_every_method_learns_volumes(method, tmp_path):
    """A voxel's label depends on the slice before, so no flat network could learn it."""

    def net(bands, outputs):
        layers = nn.Conv3d(bands, 12, (3, 1, 1), padding=(1, 0, 0)), nn.ReLU()
        return nn.Sequential(*layers, nn.Conv3d(12, 12, 1), nn.ReLU(), nn.Conv3d(12, outputs, 1))

    x = np.random.default_rng(0).normal(size=(40, 1, 5, 3, 4))
    y = np.pad(x[:, 0, :-1] > 0, [(0, 0), (1, 0), (0, 0), (0, 0)])
    training = eb.Training(epochs=20, batch_size=8, learning_rate=0.03)
    model = eb.fit(x[:30], y[:30], net=net, method=small(method), training=training)
    model.save(tmp_path / "model")
    p = eb.load(tmp_path / "model").predict(x[30:])
    assert (p.label == y[30:]).mean() > 0.8
    assert_allclose(p.probs, model.predict(x[30:]).probs, atol=1e-6)


def test_a_monitor_sees_a_scan_as_its_model_does(tmp_path):
    fitted = eb.fit(save_all(tmp_path / "x", X[:12]), Y[:12], task="segmentation", **BRIEF)
    monitor = eb.ood.fit(fitted, smooth(60, seed=3))
    scans = [save(tmp_path / f"{axes}.nii", X[-1], axes=axes) for axes in ("RAS", "ILP")]
    first, second = monitor.score(scans)
    assert first == second
    rough = np.random.default_rng(0).normal(size=(1, *SIZE)) * X.std() * 2
    assert "more unusual" in fitted.with_monitor(monitor, 0.2).predict(rough).flags[0]


@pytest.mark.slow
def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for part, rows in {"": np.s_[:20], "new_": np.s_[20:]}.items():
        save_all(tmp_path / f"{part}scans", X[rows], axes="LPS" if part else "RAS")
        save_all(tmp_path / f"{part}labels", Y[rows])
    names = [f"case_{k}.nii.gz" for k in range(20)]
    table = {"scan": [f"scans/{n}" for n in names], "mask": [f"labels/{n}" for n in names]}
    pd.DataFrame(table).to_csv("table.csv", index=False)
    brief = "--task segmentation --epochs 1"
    for line in (
        f"fit table.csv --target mask {brief} --tile 8 --tile 12 --tile 14 --out a.errorbar",
        f"fit scans/ --masks labels/ {brief} --out organ.errorbar",
        "evaluate organ.errorbar new_scans --masks new_labels --report report.html",
        "calibrate organ.errorbar new_scans --masks new_labels --save sure.errorbar",
        "predict sure.errorbar new_scans --level 0.8 --out maps/",
        f"compare scans/ --masks labels/ {brief} --methods single --folds 2 --seeds 1 --workers 1",
    ):
        assert main(line.split()) == 0, capsys.readouterr()
    mask = nib.load("maps/mask/case_0.nii.gz").get_fdata()
    assert_array_equal(mask, eb.load("sure.errorbar").predict("new_scans").mask(0.8)[0])
    row = pd.read_csv("maps/summary.csv").iloc[0]
    assert row["mask_volume"] == pytest.approx(0.006 * mask.sum(), 1e-4)
