import gzip
import json
import pickle
import struct

import numpy as np
import pytest

from tests.helpers import load_data, noise, save_image, write_parquet
from trainables.errors import InputError

NAMES = ["007", "NA", "é b"]
SPLITS = ("train", "validation", "test")


def load(**settings):
    return load_data("classification", **settings)


def pixels(data, split, row):
    with data.splits[split].images.refs[row].open() as image:
        return np.asarray(image)


@pytest.fixture
def tree(tmp_path):
    rows = []
    for number, (split, name) in enumerate((split, name) for split in SPLITS for name in NAMES):
        save_image(tmp_path / "images" / split / name / "a.png", noise(number))
        rows.append([f"images/{split}/{name}/a.png", name, split])
    return tmp_path, rows, load(format="folder", path=tmp_path / "images").fingerprint()


def test_folders_with_other_split_names_and_stray_files(tree):
    root, _, clean = tree
    (root / "images/validation").rename(root / "images/Val")
    (root / "images/train/NA/a.png").rename(root / "images/train/NA/a.PNG")
    save_image(root / "images/train/.ipynb_checkpoints/a.png", noise(99))
    for stray in ("train/NA/._a.png", "train/NA/Thumbs.db", "train/.DS_Store"):
        (root / "images" / stray).write_text("no image")
    assert load(format="folder", path=root / "images").fingerprint() == clean


def test_a_class_missing_from_one_split_shifts_no_label(tree):
    root, _, _ = tree
    (root / "images/test/007/a.png").unlink()
    data = load(format="folder", path=root / "images")
    assert (data.classes, data.splits["test"].labels.tolist()) == (NAMES, [1, 2])
    assert "The test split has no image of 007, so they have no accuracy there." in data.describe().notes


def test_a_class_without_training_images_is_refused(tree):
    save_image(tree[0] / "images/test/new/a.png", noise(50))
    with pytest.raises(InputError, match="'new' has no training image"):
        load(format="folder", path=tree[0] / "images")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("path,label,split", " Path , LABEL ,Split"),
        lambda text: "My images,,\n,,\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace(",é b,train", ",e\u0301 b,train"),
        lambda text: text.replace("/", "\\"),
    ],
)
def test_tables_as_spreadsheets_save_them(tree, saved):
    root, rows, clean = tree
    text = "".join(",".join(row) + "\n" for row in [["path", "label", "split"], *rows])
    (root / "list.csv").write_bytes(saved(text).encode())
    assert load(format="table", path=root / "list.csv").fingerprint() == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("images/none.png,NA,train", "line 3: .*none.png does not exist"),
        ("images/test/NA/a.png,,train", "line 3: the 'label' cell is empty"),
        ("images/test/NA/a.png,NA,tset", "line 3: unknown split 'tset'. Did you mean 'test'"),
        ("images/train/NA/a.png,NA,test", "line 3: .* already listed on line 2"),
        ("images/test/NA/a.png,a,b,train", "line 3: more cells than the header"),
    ],
)
def test_bad_table_rows_are_named(tree, row, message):
    (tree[0] / "list.csv").write_text(f"path,label,split\nimages/train/NA/a.png,NA,train\n{row}\n")
    with pytest.raises(InputError, match=message):
        load(format="table", path=tree[0] / "list.csv")


def test_parquet_shards_with_class_names_and_an_unlabelled_test_split(tmp_path):
    metadata = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": ["z", "a"]}}}})}
    shards = {
        "train-00000-of-00002": [0, 1] * 3,
        "train-00001-of-00002": [1, 0] * 3,
        "validation-0": [1, 0],
        "test-0": [-1],
    }
    for number, (name, labels) in enumerate(shards.items()):
        images = [noise(10 * number + row) for row in range(len(labels))]
        write_parquet(tmp_path / "data" / f"{name}.parquet", images, labels, ("img", "fine_label"), metadata)
    data = load(format="parquet", path=tmp_path)
    assert data.classes == ["z", "a"]
    assert [data.counts(split).tolist() for split in SPLITS] == [[5, 5], [1, 1], [1, 1]]
    assert data.splits["test"].labels.tolist() == [1, 0]
    assert (pixels(data, "test", 1) == noise(21)).all()


def test_a_parquet_row_without_a_label_is_named(tmp_path):
    write_parquet(tmp_path / "train.parquet", map(noise, range(3)), [0, None, 1])
    with pytest.raises(InputError, match="row 1: the 'label' cell is empty"):
        load(format="parquet", path=tmp_path)


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files(tmp_path, zipped):
    images, labels = np.stack([noise(row)[..., 0] for row in range(30)]), np.arange(30, dtype=np.uint8) % 10
    for prefix, shown in {"train": 255 - images, "t10k": images}.items():
        for kind, array in {"images-idx3": shown, "labels-idx1": labels}.items():
            content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()
            (tmp_path / f"{prefix}-{kind}-ubyte{'.gz' * zipped}").write_bytes(
                gzip.compress(content) if zipped else content
            )
    data = load(format="fashion_mnist", path=tmp_path)
    assert data.splits["test"].labels.tolist() == labels.tolist()
    assert (pixels(data, "test", 7) == images[7]).all()


@pytest.mark.parametrize(
    ("name", "folder", "files", "meta", "label"),
    [
        (
            "cifar10",
            "cifar-10-batches-py",
            [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"],
            "batches.meta",
            "label",
        ),
        ("cifar100", "cifar-100-python", ["train", "test"], "meta", "fine_label"),
    ],
)
def test_cifar_pickles(tmp_path, name, folder, files, meta, label):
    (tmp_path / folder).mkdir()
    images = np.stack([noise(row, 32, 32) for row in range(6)])
    for file in files:
        shown = images if "test" in file else 255 - images
        batch = {"data": shown.transpose(0, 3, 1, 2).reshape(6, -1), f"{label}s": [0, 1] * 3}
        (tmp_path / folder / file).write_bytes(pickle.dumps(batch, protocol=2))
    (tmp_path / folder / meta).write_bytes(pickle.dumps({f"{label}_names".encode(): [b"cat", b"dog"]}))
    data = load(format=name, path=tmp_path)
    assert data.classes == ["cat", "dog"]
    assert (pixels(data, "test", 3) == images[3]).all()

    (tmp_path / folder / meta).write_bytes(pickle.dumps({"names": print}))
    with pytest.raises(InputError, match=r"refers to builtins\.print"):
        load(format=name, path=tmp_path)


@pytest.mark.parametrize(
    ("extra", "message"), [("test_ood", "not shards of one split"), ("train_val", "more than one split")]
)
def test_parquet_files_that_are_no_shards_are_not_merged(tmp_path, extra, message):
    for name in ("train", "test", extra):
        write_parquet(tmp_path / f"{name}.parquet", map(noise, range(2)), [0, 1])
    with pytest.raises(InputError, match=message):
        load(format="parquet", path=tmp_path)


def test_a_class_called_train_and_files_of_other_kinds(tmp_path):
    for number in range(12):
        save_image(
            tmp_path / ["bus", "train"][number % 2] / f"{number}.{'jfif' if number < 4 else 'jpg'}", noise(number)
        )
    (tmp_path / "bus/notes.txt").write_text("")
    data = load(format="folder", path=tmp_path)
    assert (data.classes, sum(data.overview().sizes.values())) == (["bus", "train"], 12)
    assert f"Not used: {tmp_path}/bus/notes.txt." in data.describe().notes
