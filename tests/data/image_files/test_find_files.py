import os

import pytest

from errorbar._errors import InputError
from errorbar.data.image_files import class_folders, list_images, locate_files, pair_files


@pytest.fixture
def tree(tmp_path):
    """Create empty files, or folders for names that end in a slash, and return their root."""

    def create(names, inside=""):
        (tmp_path / inside).mkdir(exist_ok=True)
        for name in names.split():
            path = tmp_path / inside / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if name.endswith("/") else path.touch()
        return tmp_path / inside

    return create


def relative(paths, root):
    return " ".join(path.relative_to(root).as_posix() for path in paths)


def test_listing_is_natural_and_skips_clutter(tree):
    wanted = "2.PNG 10.jpg a.png a-1.png B2/x.tif b10/x.TIFF c01.png c1.png"
    root = tree(f"{wanted} ._2.png __MACOSX/2.png .ipynb_checkpoints/2.png Thumbs.db a.png.aux.xml")
    assert relative(list_images(root), root) == wanted


def test_links_are_followed_but_not_round_a_loop(tree):
    top = tree("set/a.png store/b.png other/c.png")
    for link, target in [("set/more", "store"), ("store/back", "set"), ("set/up", "")]:
        (top / link).symlink_to(top / target)
    (top / "set/self").symlink_to("self")
    assert relative(list_images(top / "set"), top) == "set/a.png set/more/b.png"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.png b.HEIC s/c.nrrd", r"2 images in a format.*'b.HEIC', 's/c.nrrd'"),
        ("", "holds no images"),
        ("data.zip", "only 'data.zip'"),
    ],
)
def test_folders_that_cannot_be_listed(tree, names, message):
    with pytest.raises(InputError, match=message):
        list_images(tree(names))


def test_a_missing_folder(tmp_path):
    with pytest.raises(InputError, match=r"Cannot list the folder .*absent"):
        list_images(tmp_path / "absent")


def test_each_image_gets_the_class_of_its_top_folder(tree):
    root = tree("bus/1.png bus/old/2.png train/1.png cafe\u0301/1.png notes.txt .git/")
    paths, labels = class_folders(root)
    assert labels == ["bus", "bus", "caf\xe9", "train"]
    assert paths == list_images(root)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a/1.png b/1.png stray.png", "outside any class folder: 'stray.png'"),
        ("a/1.png b/1.png c/", "no images: 'c'"),
        ("a/1.png", "only one class"),
        ("Train/a/1.png test/a/1.png extra/1.png", "Pass the train folder.*Train"),
    ],
)
def test_folders_that_are_not_classes(tree, names, message):
    with pytest.raises(InputError, match=message):
        class_folders(tree(names))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("a.jpg s/a.jpg", "a.png s/a.tif"),
        ("a.jpg a_mask.jpg", "a_mask.png a_mask_mask.png"),
        ("1.jpg 11.jpg", "mask_1.png mask_11.png"),
        ("ca.jpg cab.jpg", "camask.png cabmask.png"),
        ("x_real.JPG", "x_mean.JPG"),
        (
            "u/u_1_leftImg8bit.png v/v_1_leftImg8bit.png",
            "u/u_1_gtFine_labelIds.png v/v_1_gtFine_labelIds.png",
        ),
        ("t000.tif t001.tif", "man_seg000.tif man_seg001.tif"),
        ("21_training.tif 22_training.tif", "21_manual1.gif 22_manual1.gif"),
        ("img_1_rgb.png img_2_rgb.png", "gt_1.png gt_2.png"),
        ("v1.2.jpg \xe9.jpg", "v1.2.jpg.png e\u0301.jpg.png"),
    ],
)
def test_pairs(tree, images, masks):
    left, right = tree(images, "images"), tree(masks, "masks")
    expected = [(left / a, right / b) for a, b in zip(images.split(), masks.split(), strict=True)]
    assert pair_files(left, right) == expected


def test_masks_may_lie_inside_the_images_folder(tree):
    root = tree("a.jpg masks/a.png")
    assert pair_files(root, root / "masks") == [(root / "a.jpg", root / "masks/a.png")]
    with pytest.raises(InputError, match="two folders"):
        pair_files(root, root)


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        ("a.jpg b.jpg c.jpg", "a_m.png c_m.png", r"1 image with no mask: 'b.jpg'\. Add"),
        ("a_x.jpg b_x.jpg", "a_y.png b_y.png legend.png", r"^\S+ has 1 mask with no image: 'leg"),
        ("a.jpg a.png", "a.png", "same name.*'a.jpg', 'a.png'"),
        ("a.jpg", "b.png", "no mask"),
        ("img_1.jpg", "img_2.png", "no mask"),
        ("101.jpg 102.jpg", "201.png 202.png", "2 images with no mask"),
        ("1.jpg 2.jpg", "m11.png m12.png", "2 images with no mask"),
        ("cat.jpg rat.jpg", "cow.png row.png", "2 images with no mask"),
        ("plate1_a.jpg plate1_b.jpg", "plate2_a.png plate2_b.png", "2 images with no mask"),
        ("f1.jpg f2.jpg", "f2.png f3.png", "'f1.jpg'.*'f3.png'"),
        ("s/a.jpg", "t/a.png", "no mask"),
    ],
)
def test_files_are_never_paired_by_position(tree, images, masks, message):
    with pytest.raises(InputError, match=message):
        pair_files(tree(images, "images"), tree(masks, "masks"))


def test_names_as_people_write_them(tree):
    root = tree("s/a.png s/a.txt e\u0301/e\u0301.png v1.2.JPG")
    names = [" s\\a.png ", "./s/a", str(root / "s/a.png"), "\xe9/\xe9.png", "v1.2", "V1.2.jpg"]
    found = "s/a.png s/a.png s/a.png e\u0301/e\u0301.png v1.2.JPG v1.2.JPG"
    for path, expected in zip(locate_files(names, root, "files"), found.split(), strict=True):
        assert path.samefile(root / expected)


@pytest.mark.parametrize("folder", ["images", "data/train"])
def test_bare_names_are_found_in_the_one_folder_with_them_all(tree, folder):
    root = tree(f"{folder}/a.png {folder}/b.png samples/a.png")
    assert relative(locate_files(["b", "a.png"], root, "files"), root / folder) == "b.png a.png"


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        ("i/a.png", ["a.png", "b.png", " "], "2 files.*'b.png' in row 2, a blank in row 3"),
        ("a.png a.jpg", ["a.png", "a"], "'a' in row 2.*'a.jpg', 'a.png'"),
        ("images/a.png masks/a.png", ["a.png"], "'images', 'masks'"),
        ("a/", ["a", "x\0/y"], "Cannot find 2 files"),
    ],
)
def test_missing_and_unclear_names(tree, files, names, message):
    with pytest.raises(InputError, match=message):
        locate_files(names, tree(files), "column 'file'")


def test_folders_are_not_listed_again_for_each_row(tree, monkeypatch):
    root, listed, scandir = tree("images/a.png"), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert len(locate_files(["a"] * 100, root, "files")) == 100
    assert len(listed) <= 4
