"""Masks as annotation tools and public data sets save them."""

import numpy as np
import pytest
from PIL import Image

from tests.downloads import by_init, said, sizes, totals
from tests.helpers import load_data, noise, save_image
from trainables.conventions import VOID
from trainables.errors import InputError

COLOURS = np.array([(0, 0, 0), (40, 120, 30), (180, 120, 30)], np.uint8)


def stripes(number, count=3):
    return np.tile(np.roll(np.arange(24) * count // 24, number), (24, 1)).astype(np.uint8)


def write(root, mask=stripes, image_name="images/{}.png", mask_name="masks/{}.png", numbers=range(10)):
    for number in numbers:
        save_image(root / image_name.format(number), noise(number, 24, 24))
        (path := root / mask_name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        drawn = mask(number)
        (Image.fromarray(drawn) if isinstance(drawn, np.ndarray) else drawn).save(path)
    return root


def assert_reads_as(data, expected=stripes):
    """Each mask gives the class numbers that were drawn for its image."""
    for split in data.splits.values():
        for image, mask in zip(split.images.refs, split.masks.refs, strict=True):
            [number] = {int(word) for word in image.source.stem.replace("_", " ").split() if word.isdecimal()}
            labels = split.decoder(mask)[..., 0]
            assert np.array_equal(labels, expected(number))
        decoded = np.concatenate([split.decoder(mask).ravel() for mask in split.masks.refs])
        assert split.counts(0).tolist() == np.bincount(decoded, minlength=256)[: len(data.classes)].tolist()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "{}_mask.png"),
        ("scans/{}.jpg", "scans/{}-mask.png"),
        ("images/img_{}.png", "masks/mask_{}.png"),
        ("train_images/{}.png", "train_masks/{}.png"),
        ("Task1-2_Input/ISIC_{}.jpg", "Task1_GroundTruth/ISIC_{}_segmentation.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("PNGImages/{}.png", "PedMasks/{}_mask.png"),
        ("train/{}_sat.jpg", "train/{}_mask.png"),
    ],
)
def test_a_mask_is_found_by_the_words_in_its_path(tmp_path, image, mask):
    file, data = by_init(write(tmp_path / "set", stripes, image, mask))
    assert (file.task, sum(sizes(data))) == ("segmentation", 10)
    assert_reads_as(data)


def test_classes_called_mask_are_no_masks(tmp_path):
    root = write(tmp_path / "set", lambda number: noise(50 + number), "normal/{}.png", "mask/{}.png")
    assert by_init(root)[1].classes == ["mask", "normal"]


@pytest.mark.parametrize(
    ("file", "lines"),
    [
        (
            "labelmap.txt",
            ["# label:color_rgb:parts:actions", "background:0,0,0::", "bench:40,120,30::", "lawn 2:180,120,30::"],
        ),
        ("class_dict.csv", ["name,r,g,b", "background, 0, 0, 0", "bench, 40, 120, 30", "lawn 2, 180, 120, 30"]),
        ("label_colors.txt", ["0 0 0\tbackground", "40 120 30\tbench", "180 120 30\tlawn 2"]),
        ("classes.txt", ["background #000000", "bench #28781E", "lawn 2 #b4781e"]),
    ],
)
def test_colours_with_a_label_map(tmp_path, file, lines):
    root = tmp_path / "export"
    for kind in ("Class", "Object"):
        write(root, lambda number: COLOURS[stripes(number)], "JPEGImages/{}.jpg", f"Segmentation{kind}/{{}}.png")
    with pytest.raises(InputError, match=r"colours '0,0,0', '40,120,30', '180,120,30', and no label map"):
        by_init(root)
    (root / file).write_text("\n".join(lines))
    data = by_init(root)[1]
    assert data.classes == ["background", "bench", "lawn 2"]
    assert_reads_as(data)
    assert by_init(root, "data.void='0,0,0'")[1].classes == ["bench", "lawn 2"]

    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for split, numbers in {"train": "0123456", "val": "78"}.items():
        (root / f"ImageSets/Segmentation/{split}.txt").write_text("\n".join(numbers))
    assert [ref.source.stem for ref in by_init(root)[1].splits["test"].images.refs] == ["7", "8"]


def test_cityscapes_layout_with_several_void_values(tmp_path):
    ids, root = np.array([0, 1, 4, 7, 8, 11, 24, 26], np.uint8), tmp_path / "city"
    for folder, numbers in {"train/aton": range(8), "train/beton": range(8, 16), "val/ceton": range(16, 20)}.items():
        for kind, draw in {
            "labelIds": lambda n: ids[stripes(n, 8)],
            "color": lambda n: COLOURS[stripes(n)],
            "instanceIds": stripes,
        }.items():
            write(
                root,
                draw,
                f"leftImg8bit/{folder}/t_{{}}_leftImg8bit.png",
                f"gtFine/{folder}/t_{{}}_gtFine_{kind}.png",
                numbers,
            )
    with pytest.raises(InputError, match=r"set data\.void to \[0, 1, 4\]"):
        by_init(root)
    data = by_init(root, "data.void=[0, 1, 4]")[1]
    assert (data.classes, sizes(data)) == (["7", "8", "11", "24", "26"], [14, 2, 4])
    assert_reads_as(data, lambda number: np.where(stripes(number, 8) < 3, VOID, stripes(number, 8) - 3))


def test_values_that_start_at_one(tmp_path):
    root = write(tmp_path / "set", lambda number: stripes(number) + 1)
    (root / "classes.txt").write_text("pet\nground\nrim\n")
    data = by_init(root)[1]
    assert (data.classes, "start at 1, which is pet" in said(data)) == (["pet", "ground", "rim"], True)
    assert_reads_as(data)

    write(root, lambda number: stripes(number, 4))
    with pytest.raises(InputError, match="If the names start at 1"):
        by_init(root)
    assert_reads_as(by_init(root, "data.void=0")[1], lambda number: stripes(number, 4) - np.uint8(1))
    assert_reads_as(
        by_init(root, "data.void=3")[1], lambda number: np.where(stripes(number, 4) == 3, VOID, stripes(number, 4))
    )


def in_palette(mask, order, colours=COLOURS):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
    image.putpalette(colours[order].tobytes())
    return image


def test_palettes_in_different_orders_are_read_by_their_colours(tmp_path):
    root = write(tmp_path / "set", lambda number: in_palette(stripes(number), np.roll([0, 1, 2], number)))
    assert_reads_as(by_init(root)[1])
    named = load_data(
        "segmentation", format="folder", path=root, classes={"lawn": "#b4781e", "bench": [40, 120, 30], "rest": "0,0,0"}
    )
    assert_reads_as(named, lambda number: 2 - stripes(number))
    with pytest.raises(InputError, match="the names do not say which is which"):
        load_data("segmentation", format="folder", path=root, classes=["a", "b", "c"])

    write(root, lambda number: in_palette(stripes(number), [0, 1, 2], COLOURS + number % 2))
    with pytest.raises(InputError, match=r"Set data\.palette to indices or to colours"):
        by_init(root)
    assert_reads_as(by_init(root, "data.palette=indices")[1])


def test_one_bit_masks_beside_black_and_white_ones(tmp_path):
    root = write(tmp_path / "set", lambda number: stripes(number, 2) > 0 if number % 2 else stripes(number, 2) * 255)
    assert_reads_as(by_init(root)[1], lambda number: stripes(number, 2))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_soft_edges_are_no_classes(tmp_path, suffix):
    def soft(number):
        mask = stripes(number, 2) * 255
        for side, shades in ((11, [3, 7, 60]), (12, [200, 248, 252])) if suffix == "png" else ():
            mask[:, (side + number) % 24] = np.resize(shades, 24)
        return mask

    root = write(tmp_path / "set", soft, mask_name=f"masks/{{}}.{suffix}")
    for void in ({}, {"void": 255}):
        with pytest.raises(InputError, match=r"soft edges\. Set data\.threshold"):
            load_data("segmentation", format="folder", path=root, **void)
    data = by_init(root)[1]
    assert data.classes == ["0", "255"]
    assert_reads_as(data, lambda number: stripes(number, 2))


def test_masks_among_class_folders_are_no_photographs(tmp_path):
    root = tmp_path / "set"
    for name, numbers in {"benign": range(10), "normal": range(10, 20)}.items():
        write(root, stripes, f"{name}/{name} ({{}}).png", f"{name}/{name} ({{}})_mask.png", numbers)
    assert by_init(root)[0].task == "segmentation"
    save_image(root / "benign/benign (1)_mask_1.png", stripes(0))
    with pytest.raises(InputError, match="are a second one of their image"):
        by_init(root)
    assert totals(by_init(root, "task=classification")[1]) == {"benign": 10, "normal": 10}


def test_two_folders_of_masks_are_asked_about(tmp_path):
    root = tmp_path / "drive"
    for split, numbers in {"training": range(8), "test": range(8, 10)}.items():
        image = f"{split}/images/{{}}_{split}.tif"
        write(root, lambda number: stripes(0, 2), image, f"{split}/mask/{{}}_{split}_mask.gif", numbers)
        write(root, stripes, image, f"{split}/1st_manual/{{}}_manual1.png", numbers)
    with pytest.raises(InputError, match=r"Set data\.mask_folder"):
        by_init(root)
    data = by_init(root, "data.mask_folder=1st_manual")[1]
    assert sizes(data) == [7, 1, 2]
    assert_reads_as(data)


def test_test_masks_that_are_all_void_are_no_test_split(tmp_path):
    for split, numbers in {"train": range(8), "val": range(8, 11), "test": range(11, 15)}.items():
        draw = stripes if split != "test" else lambda number: stripes(0) | 255
        write(tmp_path / "set", draw, f"images/{split}/{{}}.png", f"masks/{split}/{{}}.png", numbers)
    assert sizes(by_init(tmp_path / "set")[1]) == [7, 1, 3]
