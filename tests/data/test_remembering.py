"""A data set is read once, and whatever changes in it is noticed."""

import mmap
import os
import pickle
import shutil
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager

import numpy as np
import pytest

from tests import trees
from tests.conftest import PLAIN_ENVIRONMENT
from tests.downloads import listed, photos, write_table
from tests.helpers import ROOT, load_data, noise, save_image, write_digits
from trainables import plugins, tasks
from trainables.data.files import threads, versions
from trainables.data.images import ImageList
from trainables.data.images.packed import PackedImages
from trainables.errors import InputError
from trainables.run.resolved import ResolvedConfig
from trainables.training.hardware import Hardware

_listeners = []
sys.addaudithook(lambda event, details: event == "open" and [each.add(str(details[0])) for each in _listeners])


@contextmanager
def opened_below(folder):
    _listeners.append(everything := set())
    yield (found := set())
    _listeners.pop()
    found |= {os.path.relpath(path, folder) for path in everything if path.startswith(f"{folder}/")}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def settle(monkeypatch):
    """Waits until the files so far are old enough to be known by their stamps."""
    monkeypatch.setattr(versions, "SETTLING_NANOSECONDS", 20_000_000)
    return lambda: time.sleep(0.04)


def lists_in(value):
    if isinstance(value, ImageList):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    parts = vars(value).values() if hasattr(value, "__dataclass_fields__") else parts
    return [images for part in parts for images in lists_in(part)]


def seen(data):
    """All that a study takes from its data."""

    def whole(ref):
        with ref.open() as image:
            return [image.tobytes(), *(getattr(ref, field) for field in ref.__match_args__[1:])]

    images = [
        (list(map(whole, each.take([len(each) - 1]).refs + each.refs)), each.facts, each.sizes.tolist(), each.grey)
        for each in lists_in(data)
    ]
    return data.fingerprint(), type(data).fingerprint(data), data.describe(), data.intake.answers, images


def outcome(task, **settings):
    try:
        return seen(load_data(task, **settings))
    except InputError as error:
        return str(error)


def parquet(path):
    write_digits(path)
    return path


def classes(path):
    trees.write_classes(path, "ab", each=20)
    return path


def table(path):
    return listed(path, 60, label=[*"ab"], group=[*"xyz"], patient=[str(number) for number in range(20)])


@pytest.mark.parametrize(
    ("task", "tree", "settings"),
    [
        ("classification", None, {"format": "digits", "shortcut": {}, "fit_share": 0.5}),
        ("classification", parquet, {"format": "parquet"}),
        ("classification", classes, {"format": "folder", "unit": {"pattern": r"\d+\.png"}}),
        ("classification", table, {"format": "table", "unit": "patient"}),
        ("multilabel", trees.voc, {"format": "voc"}),
        ("segmentation", trees.ade20k, {"format": "ade20k"}),
        ("reid", trees.ccvid, {"format": "ccvid"}),
        ("generation", None, {"format": "digits", "bias": {"shares": {"0": 0.8, "1": 0.2}}}),
    ],
)
def test_a_second_reading_opens_no_file_and_gives_the_same(tmp_path, settle, task, tree, settings):
    settings = settings | ({"path": tree(tmp_path)} if tree else {})
    settle()
    first = load_data(task, **settings)
    with opened_below(tmp_path) as opened:
        second = load_data(task, **settings, size=48)
        second.describe()
    assert not opened
    assert {type(images) for images in lists_in(second)} == {PackedImages}
    assert seen(second) == seen(first)


def overwrite(path, content):
    """With the same size and time."""
    before = path.stat()
    assert len(content) == before.st_size
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap(first, second):
    first.rename(aside := first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


CHANGES = {
    "overwritten": lambda root: overwrite(root / "a/0.bmp", (root / "a/1.bmp").read_bytes()),
    "swapped folders": lambda root: swap(root / "a", root / "b"),
    "added": lambda root: save_image(root / "a/deep/new.bmp", noise(99)),
    "removed": lambda root: (root / "a/0.bmp").unlink(),
    "renamed": lambda root: (root / "a/0.bmp").rename(root / "a/zero.bmp"),
    "new empty class": lambda root: (root / "c").mkdir(),
    "unused file": lambda root: (root / "a/notes.txt").write_text(""),
    "became an image": lambda root: (root / "a/README").write_bytes((root.parent / "elsewhere/0.bmp").read_bytes()),
    "relinked": lambda root: relink(root / "a/loop", root.parent / "elsewhere"),
    "no longer an output": lambda root: (root / "a/out/.fairtrial-run.json").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_to_folders_is_noticed(tmp_path, cache, settle, change):
    root = tmp_path / "data"
    for number in range(20):
        save_image(root / "ab"[number % 2] / f"{number // 2}.bmp", noise(number))
    save_image(tmp_path / "elsewhere/0.bmp", noise(50))
    save_image(root / "a/out/0.bmp", noise(51))
    (root / "a/out/.fairtrial-run.json").write_text("{}")
    (root / "a/README").write_text("no image")
    (root / "a/deep").mkdir()
    (root / "a/loop").symlink_to(".")
    settle()
    before = outcome("classification", format="folder", path=root)
    assert isinstance(load_data("classification", format="folder", path=root).splits["test"].images, PackedImages)
    CHANGES[change](root)
    settle()
    after = outcome("classification", format="folder", path=root)
    shutil.rmtree(cache)
    assert before != after == outcome("classification", format="folder", path=root)


@pytest.mark.parametrize("new", ["data/x/0.png", "data/images/x/missing.png", "data/far/y/missing.png", "up/1.png"])
def test_a_file_that_a_table_would_now_find_is_noticed(tmp_path, cache, settle, new):
    photos(tmp_path / "data/images/x", names := [f"{row}.png" for row in range(30)])
    for folder in ("data/x", "data/far/y", "up"):
        (tmp_path / folder).mkdir(parents=True)
    cells = [*(f"x/{name}" for name in names), "missing.png", "../up/1.png"]
    write_table(path := tmp_path / "data/list.csv", path=cells, label=[*"ab"] * 16)
    settings = {"format": "table", "path": path, "skip_unreadable": True}
    settle()
    before = outcome("classification", **settings)
    save_image(tmp_path / new, noise(99))
    after = outcome("classification", **settings)
    shutil.rmtree(cache)
    assert before != after == outcome("classification", **settings)


def test_a_young_file_is_not_known_by_its_stamp(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "SETTLING_NANOSECONDS", 10**12)
    path = save_image(classes(tmp_path) / "a/new.bmp", noise(99))
    # Only the first write to a mapped page moves the file's times, so this is a second write within one tick.
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        content[-1] ^= 1
        first = load_data("classification", format="folder", path=tmp_path)
        content[-1] ^= 2
        assert load_data("classification", format="folder", path=tmp_path).fingerprint() != first.fingerprint()
        with pytest.raises(OSError, match=r"new\.bmp has changed"):
            first.intake.require_unchanged()


def test_only_what_has_changed_is_read_again(tmp_path, settle):
    settings = {"format": "folder", "path": classes(tmp_path)}
    settle()
    load_data("classification", **settings)
    save_image(tmp_path / "a/new.png", noise(99))
    settle()
    with opened_below(tmp_path) as opened:
        data = load_data("classification", **settings)
        assert load_data("classification", **settings, seed=1).fingerprint() != data.fingerprint()
    assert opened == {"a/new.png"}


def test_a_worker_takes_the_drivers_reading_and_a_user_gets_their_own_notes(tmp_path):
    data = {"format": "table", "path": table(tmp_path)}
    load_data("classification", **data, unit=None)
    with pytest.raises(InputError, match=r"data\.unit"):
        load_data("classification", **data)
    config = tasks.parse_config({"task": "classification", "data": data | {"unit": None}})
    job = ResolvedConfig.of(config, Hardware("cpu", "float32", 1)).located_by({"path": str(data["path"])}, {})
    loaded = tasks.load_data(tasks.parse_config(job.model_dump()), for_user=False)
    assert isinstance(loaded.splits["test"].images, PackedImages)


def test_the_order_of_a_settings_keys_counts(tmp_path):
    for number in range(20):
        save_image(tmp_path / f"images/{number}.png", noise(number))
        save_image(tmp_path / f"masks/{number}.png", np.eye(12, dtype=np.uint8))
    for classes in ({"sky": 0, "wire": 1}, {"wire": 1, "sky": 0}):
        assert load_data("segmentation", format="folder", path=tmp_path, classes=classes).classes == [*classes]


def test_a_new_process_gets_the_digits_without_scikit_learn(cache):
    load_data("classification", format="digits")
    script = """
import sys
from trainables.tasks import load_data, parse_config
data = load_data(parse_config({"task": "classification", "data": {"format": "digits"}}))
assert data.splits["test"].images.refs[0].source.shape == (8, 8) and "sklearn" not in sys.modules
"""
    environment = PLAIN_ENVIRONMENT | {"FAIRTRIAL_CACHE": str(cache), "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


READER = """
from trainables.data.classification.source import Sample, Source
from trainables.data.images import ImageRef

def read(settings):
    wanted = (settings.path.parent / "wanted.txt").read_text()
    files = sorted(settings.path.glob(wanted))
    return Source.of(Sample("train", ImageRef.file(path), path.parent.name) for path in files)
"""


def test_a_plugins_reader_always_runs_and_its_images_are_hashed_once(tmp_path, settle):
    (tmp_path / "reader.py").write_text(READER)
    (tmp_path / "wanted.txt").write_text("*/*.png")
    plugins.search_in([tmp_path])
    settings = {"format": "reader.py:read", "path": classes(tmp_path / "data")}
    settle()
    first = load_data("classification", **settings)
    (tmp_path / "wanted.txt").write_text("*/*[0-4].png")
    with opened_below(tmp_path / "data") as opened:
        second = load_data("classification", **settings)
    plugins.search_in([])
    assert [sum(data.overview().sizes.values()) for data in (first, second)] == [40, 20]
    assert not opened


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("damage", ["empty", "a bit", "code", "not a folder", "pixels gone"])
def test_a_damaged_memory_is_harmless(tmp_path, cache, damage):
    settings = {"format": "parquet", "path": parquet(tmp_path / "data")}
    before = outcome("classification", **settings)
    files = list(cache.glob("readings/*"))
    assert len(files) == 2
    for path in files:
        content, code = bytearray(path.read_bytes()), pickle.dumps(Payload(tmp_path / "ran"))
        content[len(content) // 2] ^= 1
        damaged = {"empty": b"", "a bit": content, "code": code + zlib.crc32(code).to_bytes(4)}
        if damage in damaged:
            path.write_bytes(damaged[damage])
    if damage == "not a folder":
        shutil.rmtree(cache / "readings")
        (cache / "readings").write_text("")
    if damage == "pixels gone":
        shutil.rmtree(cache / "arrow")
    assert outcome("classification", **settings) == before
    assert not (tmp_path / "ran").exists()


def test_threads_keep_the_order(monkeypatch):
    monkeypatch.setattr(threads, "SECONDS_TO_JUDGE_BY", 0)
    monkeypatch.setattr(threads, "SECONDS_WORTH_THREADS", 0)
    assert list(threads.in_threads(np.negative, range(1000), "Negating")) == [-number for number in range(1000)]
