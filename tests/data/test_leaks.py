"""No unit or identical image crosses a split that fairtrial makes, and no row goes missing."""

import shutil
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.findings.tables import caption
from study.record.summary import Summary
from tests import trees
from tests.downloads import by_init, listed, photos, said, sizes, write_table
from tests.helpers import load_data, noise, save_image, start_run
from tests.studies.in_process import Study
from trainables.data.path_units import NAME_THE_FRAME
from trainables.errors import InputError
from trainables.testing import finish

PICTURES = 150


def load(path, task="classification", **settings):
    return load_data(task, format="table" if path.is_file() else "folder", path=path, **settings)


def assert_apart(parts):
    assert all(parts)
    assert not any(set(first) & set(second) for first, second in combinations(parts, 2))


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Each picture three times: as a PNG, as a copy of that, and as a BMP."""
    folder = tmp_path_factory.mktemp("album")
    for suffix in ("a.png", "b.png", "c.bmp"):
        photos(folder, [f"{picture}{suffix}" for picture in range(PICTURES)])
    return folder


@given(
    st.integers(0, 10**6),
    st.sampled_from(["classification", "multilabel", "reid"]),
    st.sampled_from([None, 25, 100]),
    st.sampled_from([[], ["train"] * 4 + ["test"], ["train"] * 4 + ["val", "test"]]),
    st.sampled_from([{}, {"hold_out": "equal"}, {"long_tail": {"ratio": 2}}, {"fit_share": 0.5}, {"classes": [*"ab"]}]),
)
def test_any_table_is_split_without_a_leak_and_without_losing_a_row(album, seed, task, units, own, more):
    random = np.random.default_rng(seed)
    names = [f"{picture}{suffix}" for picture in range(PICTURES) for suffix in ("a.png", "b.png", "c.bmp")]
    names = [name for name in names if "a" in name or random.random() < 0.04] + ["lost.png"]
    count, own = len(names), [] if task == "reid" else own
    labels = {"classification": [*"aaabbc", "-1"], "multilabel": ["a", "a;b", "b", "c", ""], "reid": range(40)}[task]
    columns = {
        "identity" if task == "reid" else "label": random.choice(labels, count),
        "site": random.choice([*"xxxxyyzq"], count),
        "visit": np.repeat(np.arange(count), count // (units or count) + 1)[:count],
    } | ({"split": random.choice(own, count)} if own else {})
    if task == "reid":
        columns["identity"] = np.arange(count) // 4
    table = write_table(album / "list.csv", path=names, **columns)
    settings = {"unit": units and "visit", "exclude": {"site": "q"}, "skip_unreadable": True, "seed": seed}
    try:
        data = load(table, task, **settings, **(more if task == "classification" else {}))
    except InputError as error:
        # Units that chain into a few large ones cannot always be divided.
        assert units
        assert "too few" in str(error) or "too small" in str(error)
        return
    if task == "reid":
        parts = {"train": data.train.frames} | {split: query.frames for split, (query, _) in data.held_out.items()}
    else:
        parts = {name: split.images for name, split in data.splits.items()}
    rows = {split: [names.index(ref.source.name) for ref in images.refs] for split, images in parts.items()}
    assert sum(map(len, rows.values())) + sum(data.describe().left_out.values()) == count
    assert_apart([[names[row][:-5] for row in members] for members in rows.values()])
    if units:
        made = [split for split in rows if {"test": "test", "validation": "val", "fit": "val"}.get(split) not in own]
        assert_apart([columns["visit"][rows[split]].tolist() for split in made])


def test_noise_that_is_saved_three_times_scores_as_noise(tmp_path):
    for copy in range(3):
        photos(tmp_path / "data", [f"{'ab'[row % 2]}/{row}_{copy}.png" for row in range(120)])
    study = {"task": "classification", "data": {"format": "folder", "path": tmp_path / "data"}}
    run = start_run(tmp_path / "run", study, train={"epochs": 10, "batch_size": 32})
    assert finish(run).test["accuracy"] < 0.7
    assert sizes(run.task.data) == [252, 36, 72]
    assert pandas.read_parquet(run.folder.predictions)["unit"].nunique() == 24


def test_a_column_that_names_patients_must_be_answered_for(tmp_path):
    table = listed(
        tmp_path, 320, label=np.arange(320) // 8 % 2, PatientID=np.arange(320) // 8, visit=np.arange(320) // 4
    )
    with pytest.raises(InputError, match=r"`unit: PatientID` .* or `unit: null`"):
        load(table)
    file, data = by_init(table)
    assert (file.data["unit"], sizes(data)) == ("PatientID", [224, 32, 64])
    assert_apart([[int(ref.source.stem) // 8 for ref in split.images.refs] for split in data.splits.values()])
    assert by_init(table, "data.unit=null")[0].data["unit"] is None
    assert sum(sizes(load(listed(tmp_path, label=[*"abc"], person=[*"xyz"], class_id=[1, 2, 3])))) == 60


@pytest.mark.parametrize("unit", [{"folder": 2}, {"folder": -1}, {"pattern": r"p\d+"}])
def test_units_in_folders(tmp_path, unit):
    photos(tmp_path, [f"{'ab'[row % 2]}/p{row // 6}/{row}.png" for row in range(120)])
    assert "set data.unit to {folder: 2}" in load(tmp_path).describe().caveats[0]
    assert_apart(
        [[ref.source.parent.name for ref in split.images.refs] for split in load(tmp_path, unit=unit).splits.values()]
    )


def test_videos_stay_whole_in_segmentation_and_generation(tmp_path):
    names = [f"video{row // 4}_{row}.png" for row in range(80)]
    for folder, first in (("set/images", 0), ("biased", 100)):
        photos(tmp_path / folder, names, first)
    for row, name in enumerate(names):
        save_image(tmp_path / "set/masks" / name, noise(row, 8, 8)[..., 0] % 3)
    unit = {"pattern": "([^/_]+)_[^/]*$"}
    masked = load(tmp_path / "set", "segmentation", unit=unit)
    generated = load(tmp_path / "biased", "generation", reference=tmp_path / "set/images", unit=unit)
    for parts in (
        [split.images for split in masked.splits.values()],
        [generated.train, *map(generated.sets.get, ("validation", "test"))],
    ):
        assert_apart([[ref.source.name.split("_")[0] for ref in images.refs] for images in parts])
    assert sum(generated.describe().left_out.values()) == 24


def test_copies_leave_training_and_validation_and_test_stays_whole(tmp_path):
    for split in ("train", "val", "test"):
        trees.write_classes(tmp_path / split, "ab", seed=len(split))
    for source, target in [
        ("test/a/0", "train/b/x"),
        ("test/a/0", "test/a/x"),
        ("test/a/1", "val/a/x"),
        ("val/b/0", "train/b/y"),
    ]:
        shutil.copy(tmp_path / f"{source}.png", tmp_path / f"{target}.png")
    data = load(tmp_path)
    assert sizes(data) == [20, 20, 21]
    assert data.describe().left_out == {
        "validation images that are copies of test images": 1,
        "training images that are copies of test images": 1,
        "training images that are copies of validation images": 1,
    }
    shutil.rmtree(tmp_path / "val")
    shutil.copytree(tmp_path / "test", tmp_path / "val")
    assert {ref.source.parts[-3] for ref in load(tmp_path).splits["validation"].images.refs} == {"train"}


def test_units_that_cross_the_datas_own_splits_stand_beside_the_verdict(tmp_path):
    table = listed(
        tmp_path, label=[*"ab"], patient=np.arange(60) // 4, split=["train"] * 42 + ["val"] * 6 + ["test"] * 12
    )
    assert "1 of the 2 values of patient in validation are in train too" in said(load(table))
    table = listed(tmp_path, label=[*"ab"], patient=np.arange(60) // 4, split=["train"] * 50 + ["test"] * 10)
    data = {"format": "table", "path": str(table), "unit": "patient"}
    file = {"task": "classification", "data": data, "train": {"epochs": 1}, "confirm": {"seeds": 2}}
    summary = Study(tmp_path / "out", file).run().summary
    assert "1 of the 3 units in test are in " in summary["data_caveats"][0]
    assert summary["data_caveats"][0] in caption(Summary(**summary))


def test_units_from_two_columns_where_one_has_gaps(tmp_path):
    lesions = np.arange(200) // 2
    patients = np.where(lesions % 5 < 2, np.where(lesions % 2, "", "-1"), np.char.add("p", (lesions // 5).astype(str)))
    table = listed(tmp_path, 200, label=[*"ab"], patient_id=patients, lesion_id=lesions)
    file, data = by_init(table)
    assert file.data["unit"] == ["patient_id", "lesion_id"]
    rows = [[int(ref.source.stem) for ref in split.images.refs] for split in data.splits.values()]
    assert_apart([lesions[each].tolist() for each in rows])
    assert_apart([set(patients[each]) - {"", "-1"} for each in rows])
    assert (
        "Rows that share a patient_id may be in different splits" in load(table, unit="lesion_id").describe().caveats[0]
    )


def test_init_finds_patients_in_paths_and_videos_in_a_table_of_people(tmp_path):
    photos(tmp_path / "chest", names := [f"patient{row // 3:05}/study1/{row}.png" for row in range(90)])
    write_table(tmp_path / "chest/list.csv", path=names, label=[*"ab"] * 45)
    splits = by_init(tmp_path / "chest")[1].splits.values()
    assert_apart([[ref.source.parts[-3] for ref in split.images.refs] for split in splits])

    table = listed(tmp_path, 200, identity=np.arange(200) // 4 - 1, video=np.arange(200) // 8)
    with pytest.raises(InputError, match="`unit: video`"):
        load(table, "reid")
    data = by_init(table)[1]
    assert data.describe().left_out == {"rows whose identity is unknown": 4}
    parts = (data.train, data.held_out["validation"][0], data.held_out["test"][0])
    assert_apart([[int(ref.source.stem) // 8 for ref in people.frames.refs] for people in parts])


def test_classes_inside_patients_folders(tmp_path):
    photos(tmp_path, [f"{row // 4 + 900}/{row % 2}/{row}.png" for row in range(80)])
    with pytest.raises(InputError, match=r"Set data\.class_folder to 2"):
        load(tmp_path)
    assert "set data.unit to {folder: 1}" in load(tmp_path, class_folder=2).describe().caveats[0]
    assert load(tmp_path, class_folder=2, unit={"folder": 1}).counts("test").tolist() == [8, 8]


def test_videos_are_cut_into_blocks_by_frame_number(tmp_path):
    names = [f"{video}2_f{frame:03}.png" for video in "ab" for frame in range(0, 200, 5)]
    photos(tmp_path / "images", names, 0)
    for row, name in enumerate(names):
        save_image(tmp_path / "masks" / name, noise(row, 8, 8)[..., 0] % 3)
    data = load(tmp_path, "segmentation", unit={"pattern": "([^/_]+)_[^/]*$", "frames": 20})
    blocks = [
        [(ref.source.name[0], int(ref.source.stem[-3:]) // 20) for ref in split.images.refs]
        for split in data.splits.values()
    ]
    assert_apart(blocks)
    test = data.splits["test"].images
    assert data.naming.units(test) == [
        f"{ref.source.name[:2]} from frame {int(ref.source.stem[-3:]) // 20 * 20}" for ref in test.refs
    ]


def filmed(folder, name, splits=("",) * 40):
    """Two videos of each class, whose frames are named by `name` and lie in `splits`."""
    for number, (label, video) in enumerate(product("ab", "12")):
        for frame, split in enumerate(splits):
            path = folder / split / label / f"{label}{video}" / f"{name(frame)}.png"
            save_image(path, noise(100 * number + frame, 8, 8))
    return folder


def test_a_video_that_goes_on_in_test_is_a_caveat_though_no_block_crosses(tmp_path):
    filmed(tmp_path, str, ["train"] * 20 + ["val"] * 10 + ["test"] * 10)
    caveats = load(tmp_path, unit={"folder": -1, "frames": 5}).describe().caveats
    assert caveats[0].startswith("The test split's 40 images are 8 blocks of frames from 4 of the videos.")
    assert caveats[1].startswith("4 of the 4 videos in test are in train too")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (lambda frame: "x" * (frame + 1), "has no frame number"),
        (lambda frame: 1403636579763555584 + frame * 50_000_000, "fewer than two images"),
        (lambda frame: f"{1305031102 + frame / 30:.6f}", "unclear which number"),
        (lambda frame: f"frame_{frame}_{frame * 33}ms", "unclear which number"),
        (lambda frame: f"frame_{frame}_cam1", "unclear which number"),
    ],
)
def test_blocks_need_a_number_that_counts_frames(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load(filmed(tmp_path, name), unit={"folder": -1, "frames": 5})


def test_the_pattern_that_the_message_gives_names_the_frame(tmp_path):
    filmed(tmp_path, lambda frame: f"frame_{frame}_{frame * 33}ms")
    data = load(tmp_path, unit={"pattern": NAME_THE_FRAME.split("'")[1], "frames": 5})
    units = Counter(unit for split in data.splits.values() for unit in data.naming.units(split.images))
    blocks = product(("a1", "a2", "b1", "b2"), range(0, 40, 5))
    assert units == {f"{video} from frame {first}": 5 for video, first in blocks}
