"""Data as people really keep it, beside the same data kept cleanly. Bad data is refused by its file's name."""

import io
import struct
import subprocess
import sys
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from tests import trees
from tests.helpers import CPU, load_data, noise, plan_of, png, save_image, start_run, write_parquet
from trainables.data.classification.celeba import read_attributes
from trainables.data.decoding import PhotoDecoder
from trainables.data.images import MOST_PIXELS, ImageList, ImageRef
from trainables.data.segmentation.masks import raw_values
from trainables.data.store import in_order
from trainables.errors import InputError
from trainables.tasks.base import Environment
from trainables.testing import GENERATION
from trainables.training.helper_models import HelperModels

CLASSES = ["café", "cafeteria", "z z"]
PICTURES = {
    (name, number): noise(100 * label + number, 8, 12)[..., 0]
    for label, name in enumerate(CLASSES)
    for number in range(10)
}


def seen_by_the_model(path, task="classification", **data):
    """The classes, and each split's labels and normalised inputs."""
    plan = plan_of({"task": task, "data": {"format": "folder", "path": str(path), **data}})
    built = plan.task(plan.base_config, plan.data, Environment(CPU, HelperModels(path)))
    inputs = {
        split: next(built.feed.plain(split, in_order(len(labelled.labels), 999)))
        for split, labelled in plan.data.splits.items()
    }
    return plan.data.classes, {
        split: (labelled.labels.tolist(), inputs[split].tolist()) for split, labelled in plan.data.splits.items()
    }


def keep(root, save=lambda image, path: image.save(f"{path}.png"), spell=str):
    for (name, number), pixels in PICTURES.items():
        (root / spell(name)).mkdir(parents=True, exist_ok=True)
        save(Image.fromarray(pixels), root / spell(name) / spell(f"{'ée'[number % 2]}f {number}"))
    return root


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return seen_by_the_model(keep(tmp_path_factory.mktemp("clean")))


def turned(orientation, transpose, suffix):
    def save(image, path):
        stored = image.transpose(transpose)
        stored.getexif()[0x0112] = orientation
        stored.save(f"{path}{suffix}", exif=stored.getexif(), lossless=True)

    return save


SAVERS = {
    "colour": lambda image, path: image.convert("RGB").save(f"{path}.bmp"),
    "palette": lambda image, path: image.convert("P").save(f"{path}.png"),
    "alpha": lambda image, path: image.convert("RGBA").save(f"{path}.png"),
    "grey and alpha": lambda image, path: image.convert("LA").save(f"{path}.png"),
    "CMYK": lambda image, path: image.convert("CMYK").save(f"{path}.tif"),
    "16 bits": lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(f"{path}.png"),
    "16-bit TIFF": lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(f"{path}.tiff"),
    "turned": turned(6, Image.Transpose.ROTATE_90, ".png"),
    "turned WebP": turned(8, Image.Transpose.ROTATE_270, ".webp"),
    "turned TIFF": turned(6, Image.Transpose.ROTATE_90, ".tif"),
    "upside down": turned(3, Image.Transpose.ROTATE_180, ".png"),
    "upper case": lambda image, path: image.save(f"{path}.PNG"),
}


@pytest.mark.parametrize("kind", [*SAVERS, "mixed"])
def test_images_however_they_are_stored(tmp_path, clean, kind):
    savers = iter([*SAVERS.values()] * 3)
    assert seen_by_the_model(keep(tmp_path, SAVERS.get(kind) or (lambda *both: next(savers)(*both)))) == clean


def test_one_coloured_image_keeps_the_colour(tmp_path):
    save_image(keep(tmp_path, SAVERS["colour"]) / "z z/last.png", noise(0, 8, 12))
    images = load_data("classification", format="folder", path=tmp_path).splits
    assert [labelled.images.grey for labelled in images.values()].count(False) == 1


def test_mixed_sizes_give_the_middle_of_each_image(tmp_path, clean):
    def with_margins(image, path):
        margin = int(path.name[-1]) % 3
        Image.fromarray(np.pad(image, ((0, 0), (margin, margin)))).save(f"{path}.png")

    assert seen_by_the_model(keep(tmp_path, with_margins), size=[8, 12]) == clean


def test_accents_as_macos_spells_them_and_what_systems_leave_behind(tmp_path, clean):
    keep(tmp_path, spell=lambda name: unicodedata.normalize("NFD", name))
    for stray in ("__MACOSX/a.png", "$RECYCLE.BIN/a.png", "z z/@eaDir/a.png", "z z/.ipynb_checkpoints/a.png"):
        save_image(tmp_path / stray, noise(0))
    for stray in (".DS_Store", "z z/._a.png", "z z/Thumbs.db", "z z/desktop.ini", "z z/Icon\r"):
        (tmp_path / stray).write_text("no image")
    assert seen_by_the_model(tmp_path) == clean
    assert all(
        "held out" in note for note in load_data("classification", format="folder", path=tmp_path).describe().notes
    )

    files = sorted(f"{name}/{'ée'[number % 2]}f {number}.png" for name, number in PICTURES)
    (tmp_path / "list.csv").write_text(
        "\n".join(["path,label", *(f"{file},{file.partition('/')[0]}" for file in files)])
    )
    assert seen_by_the_model(tmp_path / "list.csv", format="table") == clean


@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
def test_each_name_for_validation(tmp_path, name):
    for folder in ("train", "validation", "test"):
        trees.write_classes(tmp_path / folder, "ab", seed=len(folder))
    before = load_data("classification", format="folder", path=tmp_path).fingerprint()
    (tmp_path / "validation").rename(tmp_path / name)
    assert load_data("classification", format="folder", path=tmp_path).fingerprint() == before


def test_parquet_as_hugging_face_publishes_it(tmp_path):
    images, labels = [noise(row) for row in range(36)], [0, 1, 2] * 12
    write_parquet(tmp_path / "clean/train.parquet", images[:30], labels[:30])
    write_parquet(tmp_path / "clean/test.parquet", images[30:], labels[30:])
    parts = {
        "train-00000-of-00002": slice(14),
        "train-00001-of-00002": slice(14, 30),
        "valid-00000-of-00001": slice(30, 36),
    }
    for name, rows in parts.items():
        write_parquet(tmp_path / f"hub/data/{name}.parquet", images[rows], labels[rows], ("img", "fine_label"))
    write_parquet(tmp_path / "hub/data/test-00000-of-00001.parquet", images[:2], [-1, -1], ("img", "fine_label"))
    assert seen_by_the_model(tmp_path / "hub", format="parquet") == seen_by_the_model(
        tmp_path / "clean", format="parquet"
    )


@pytest.mark.parametrize(
    "text",
    [
        "2\nYoung Male\n0.jpg 1 -1\n1.jpg -1 1\n",
        "202599\r\nYoung Male \r\n0.jpg  1 -1\r\n1.jpg -1  1",
        "filename,Young,Male\r\n0.jpg,1,-1\r\n1.jpg,-1,1\r\n",
        "\ufeff,img_name,young,male\n0,0.jpg,1,-1\n1,1.jpg,-1,1\n",
    ],
)
def test_celebas_list_as_it_is_passed_around(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    notes = []
    assert read_attributes(tmp_path / "list", ("Male", "Young"), notes) == {"0": [0, 1], "1": [1, 0]}
    assert bool(notes) == ("202599" in text)


def test_voc_with_windows_lists_stray_lists_and_loose_annotations(tmp_path):
    root = trees.voc(tmp_path)
    before = load_data("multilabel", format="voc", path=root).fingerprint()
    for listing in (root / "ImageSets/Main").iterdir():
        listing.write_bytes("\r\n".join(listing.read_text().split()).encode())
    for stray in ("class.txt", "testP.txt", "chair_trainval.txt"):
        (root / "ImageSets/Main" / stray).write_bytes(b"000005  1\r\n000007 -1\r\n")
    for xml in (root / "Annotations").iterdir():
        extras = "<filename>other.xml</filename><size><width>1</width></size></annotation>"
        xml.write_text(xml.read_text().replace("<difficult>0</difficult>", "").replace("</annotation>", extras))
    assert load_data("multilabel", format="voc", path=root).fingerprint() == before


def test_ade20ks_class_list_in_both_forms(tmp_path):
    root = trees.ade20k(tmp_path)
    (root / "objectInfo150.txt").write_text("Idx\tRatio\tName\n1\t0.1\twall\n2\t0.1\tbuilding, edifice\n")
    before = load_data("segmentation", format="ade20k", path=root)
    (root / "objectInfo150.txt").unlink()
    (root / "objectInfo150.csv").write_text("Idx,Ratio,Stuff,Name\n1,0.1,1,wall\n2,0.1,1,building;edifice")
    (root / "sceneCategories.txt").write_text("ADE_train_00000001 airport_terminal\n")
    assert load_data("segmentation", format="ade20k", path=root).fingerprint() == before.fingerprint()
    assert before.classes[:2] == ["1 wall", "2 building"]


def test_segnets_layout_whose_lists_lead_nowhere(tmp_path):
    for row, split in enumerate(["train"] * 4 + ["val", "test"]):
        for images, masks in (
            (f"clean/images/{split}", f"clean/masks/{split}"),
            (f"segnet/{split}", f"segnet/{split}annot"),
        ):
            save_image(tmp_path / images / f"{row}.png", noise(row, 32, 32))
            save_image(tmp_path / masks / f"{row}.png", trees.blocks(row, 32, 32, [0, 1]))
    (tmp_path / "segnet/train.txt").write_text("/SegNet/CamVid/train/0.png /SegNet/CamVid/trainannot/0.png\n")
    first, second = (load_data("segmentation", format="folder", path=tmp_path / name) for name in ("clean", "segnet"))
    assert first.fingerprint() == second.fingerprint()


def announcing(width, height):
    """A small PNG whose header gives that size."""
    content, header = png(noise(0)), b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def cut_jpeg():
    whole = io.BytesIO()
    Image.fromarray(noise(0, 64, 64)).save(whole, "jpeg")
    return whole.getvalue()[:1500]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("cache_gigabytes", ["1", "0"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a readable image"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "is a Git LFS pointer"),
        (cut_jpeg(), "cannot be read"),
        (announcing(16_000, 16_000), "has over 250,000,000 pixels"),
        (announcing(10**5, 10**5), "has over 250,000,000 pixels"),
    ],
    ids=range(5),
)
def test_the_check_names_a_bad_image_in_any_split(tmp_path, monkeypatch, cache_gigabytes, content, message):
    monkeypatch.setenv("FAIRTRIAL_CACHE_GB", cache_gigabytes)
    for split in ("train", "test"):
        trees.write_classes(tmp_path / split, "ab", seed=len(split))
    (tmp_path / "test/b/bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.jpg {message}"):
        plan_of({"task": "classification", "data": {"format": "folder", "path": str(tmp_path)}})


def test_a_sliver_is_not_scaled_to_billions_of_pixels():
    with pytest.raises(InputError, match="sliver is so narrow"):
        PhotoDecoder(3, (224, 224))(ImageRef(np.zeros((1, 60_000), np.uint8), "sliver"))


def test_a_mask_is_turned_as_its_image_is(tmp_path):
    mask = trees.blocks(0, 16, 24, [0, 1, 2])
    SAVERS["turned"](Image.fromarray(mask), tmp_path / "mask")
    assert np.array_equal(raw_values(ImageRef.file(tmp_path / "mask.png")), mask)


def test_images_that_use_12_of_16_bits(tmp_path, clean):
    keep(tmp_path, lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 16).save(f"{path}.png"))
    with pytest.raises(InputError, match=r"Set data\.bits to 12"):
        seen_by_the_model(tmp_path)
    assert seen_by_the_model(tmp_path, bits=12) == clean
    with pytest.raises(InputError, match="need more than 10 bits"):
        seen_by_the_model(tmp_path, bits=10)


def test_a_gan_reads_12_bit_images_by_data_bits(tmp_path):
    for number in range(40):
        save_image(tmp_path / f"{'ab'[number % 2]}/{number}.png", np.full((8, 8), 4095 - number, np.uint16))
    data = {"format": "folder", "path": tmp_path / "a", "reference": tmp_path / "b", "bias": None}
    with pytest.raises(InputError, match=r"Set data\.bits to 12"):
        start_run(tmp_path / "run", GENERATION, data=data)
    batch = next(start_run(tmp_path / "run", GENERATION, data=data | {"bits": 12}).task.batches(0, None))
    assert batch.inputs.min() > 0.95


def test_an_image_on_the_same_line_of_two_tables_is_refused(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("path,label\n0.png,a\n1.png,b\n")
    for number in range(2):
        save_image(tmp_path / f"{number}.png", noise(number))
    with pytest.raises(InputError, match=r"0\.png is already listed on line 2 of .*train\.csv"):
        load_data("classification", format="table", path=tmp_path)


def test_pillows_pixel_limit_is_raised_only_while_an_image_is_read(tmp_path, monkeypatch):
    script = "import trainables.tasks, PIL.Image; print(PIL.Image.MAX_IMAGE_PIXELS)"
    assert int(subprocess.check_output([sys.executable, "-c", script])) < MOST_PIXELS
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert ImageList.of_files([save_image(tmp_path / "a.png", noise(0))]).median_size == (12, 12)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_the_users_own_split_is_kept_wherever_it_is_written(tmp_path):
    rows = [(f"{row}.png", row % 2, "train" if row < 20 else "test") for row in range(26)]
    for row, (file, label, split) in enumerate(rows):
        for folder in (f"clean/{split}/{label}", "one/images", f"two/{split}_images", f"hub/{split}"):
            save_image(tmp_path / folder / file, noise(row))
    rows.sort(key=lambda row: (row[1], row[0]))
    (tmp_path / "one/all.csv").write_text("\n".join(["path,label,subset", *(",".join(map(str, row)) for row in rows)]))
    for split in ("train", "test"):
        text = "\n".join(["path,label", *(f"{file},{label}" for file, label, row_split in rows if row_split == split)])
        for table in (f"two/{split}.csv", f"hub/{split}/metadata.csv"):
            (tmp_path / table).write_text(text)
    files, labels, splits = zip(*rows, strict=True)
    write_parquet(tmp_path / "all.parquet", [noise(int(file[:-4])) for file in files], map(float, labels), split=splits)
    clean = seen_by_the_model(tmp_path / "clean")
    for path, kind in {"one/all.csv": "table", "two": "table", "hub": "table", "all.parquet": "parquet"}.items():
        assert seen_by_the_model(tmp_path / path, format=kind) == clean


def test_black_and_white_masks_keep_their_foreground(tmp_path):
    for row in range(8):
        save_image(tmp_path / f"images/{row}.png", noise(row, 32, 32))
        save_image(tmp_path / f"masks/{row}.png", trees.blocks(row, 32, 32, [0, 255]))
    settings = {"format": "folder", "path": tmp_path, "classes": ["skin", "lesion"]}
    for void in ({}, {"void": 255}):
        with pytest.raises(InputError, match=r"set data\.void to null"):
            load_data("segmentation", **settings, **void)
    data = load_data("segmentation", **settings, void=None)
    assert (data.classes, data.splits["train"].decoder.class_values) == (["skin", "lesion"], (0, 255))
