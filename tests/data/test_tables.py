"""Tables as public data sets and spreadsheets have them."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.downloads import by_init, listed, photos, said, sizes, totals, write_table
from tests.helpers import load_data, noise, start_run, write_parquet
from trainables.data.tables.formats import read_table
from trainables.data.tables.label_cells import labels_in
from trainables.errors import InputError
from trainables.metrics.predictions import Predictions
from trainables.testing import finish


def load(path, task="classification", **settings):
    return load_data(task, format="table", path=path, **settings)


def test_ids_without_an_extension_in_two_download_parts(tmp_path):
    ids, root = [f"IMG_{row:04}" for row in range(60)], tmp_path / "skin"
    photos(root, [f"part_{row // 30}/{name}.jpg" for row, name in enumerate(ids)])
    write_table(root / "skin.csv", lesion_id=range(100, 160), picture=ids, dx=[*"aaabbc"] * 10, age=50.0)
    with pytest.raises(InputError, match=r"Choose one of lesion_id, dx, age with data\.label_column"):
        by_init(root)
    assert totals(by_init(root, "data.label_column=dx")[1]) == {"a": 30, "b": 20, "c": 10}

    (root / "IMG_0001").mkdir()
    photos(root, ["part_0/IMG_0059.png"])
    with pytest.raises(InputError, match=r"line 61: IMG_0059 fits both .*part_0/IMG_0059\.png and .*part_1"):
        load(root / "skin.csv", label_column="dx")
    assert (
        sum(
            sizes(
                load(
                    root / "skin.csv",
                    label_column="dx",
                    image_column="picture",
                    image_folder="part_1",
                    skip_unreadable=True,
                )
            )
        )
        == 30
    )


@pytest.mark.parametrize(
    ("table", "cell"),
    [
        ("set/list.csv", "set/photos/{}.png"),
        ("set/list.csv", "set-v1.0/photos/{}.png"),
        ("set/list.csv", "/home/someone/data/photos/{}.png"),
        ("set/list.csv", "C:\\data\\photos\\{}.PNG"),
        ("set/list.csv", "./photos/{}"),
        ("set/annotations/list.csv", "{}"),
        ("set/annotations/list.csv", "photos/{}.png"),
    ],
)
def test_paths_as_they_were_on_the_authors_machine(tmp_path, table, cell):
    photos(tmp_path / "set/photos", [f"{row}.png" for row in range(20)])
    write_table(tmp_path / table, image=[cell.format(row) for row in range(20)], label=[*"ab"] * 10)
    splits = by_init(tmp_path / "set")[1].splits.values()
    found = {
        int(ref.source.stem): label
        for split in splits
        for ref, label in zip(split.images.refs, split.labels, strict=True)
    }
    assert found == {row: row % 2 for row in range(20)}


def own_splits(root, arrangement):
    """40 training and 12 validation images, which both number their files from 0."""
    flags = []
    for split, count in {"train": 40, "val": 12}.items():
        names, labels = [f"{row}.png" for row in range(count)], [*"abab"] * (count // 4)
        photos(root / split, names, count * 10)
        paths = [f"{split}/{name}" for name in names]
        flags += [(path, label, split) for path, label in zip(paths, labels, strict=True)]
        if arrangement == "named":
            write_table(root / f"faces_label_{split}.csv", file=paths, label=labels, service_test=True)
        elif arrangement == "ids":
            write_table(root / f"{split}Labels.csv", id=range(count), label=labels)
        elif arrangement == "jsonl":
            lines = (json.dumps({"file_name": name, "label": label}) for name, label in zip(names, labels, strict=True))
            (root / split / "metadata.jsonl").write_text("\n".join(lines))
        elif arrangement == "one-hot":
            lines = (
                f"{name}, {int(label == 'a')}, {int(label == 'b')}" for name, label in zip(names, labels, strict=True)
            )
            (root / split / "_classes.csv").write_text("\n".join(["filename, a, b", *lines]))
    paths, labels, splits = map(np.array, zip(*flags, strict=True))
    columns = {"is_valid": splits == "val", "is_training_img": (splits == "train").astype(float), "by folder": None}
    if arrangement in columns:
        write_table(root / "all.csv", name=paths, label=labels, **{arrangement: columns[arrangement]})


@pytest.mark.parametrize(
    "arrangement", ["named", "ids", "jsonl", "one-hot", "is_valid", "is_training_img", "by folder"]
)
def test_the_datas_own_splits_however_they_are_given(tmp_path, arrangement):
    own_splits(tmp_path / "set", arrangement)
    file, data = by_init(tmp_path / "set")
    assert (file.task, totals(data)) == ("classification", {"a": 26, "b": 26})
    assert [ref.source for ref in data.splits["test"].images.refs] == [
        tmp_path / f"set/val/{row}.png" for row in range(12)
    ]
    assert data.splits["test"].labels.tolist() == [0, 1] * 6


def test_no_second_table_is_passed_over(tmp_path):
    own_splits(tmp_path, "named")
    (tmp_path / "sample_submission.csv").write_text("file,label\nx.png,a\n")
    assert "Not used: " + str(tmp_path / "sample_submission.csv") in said(load(tmp_path))
    (tmp_path / "faces_label_dev.csv").write_bytes((tmp_path / "faces_label_val.csv").read_bytes())
    with pytest.raises(InputError, match=r"both .*_dev\.csv and .*_val\.csv could be the validation split"):
        load(tmp_path)
    (tmp_path / "faces_label_dev.csv").unlink()
    photos(tmp_path, ["x.png", "y.png"], 900)
    write_table(tmp_path / "test_a.csv", file=["x.png", "y.png"], label=["a", "b"])
    assert sizes(load(tmp_path)) == [40, 12, 2]


def test_a_table_beside_folders_gives_the_labels(tmp_path):
    photos(tmp_path / "set", names := [f"{'xy'[row % 2]}/{row}.png" for row in range(30)])
    write_table(tmp_path / "set/meta.csv", path=names, finding=[*"abc"] * 10)
    with pytest.raises(InputError, match="Choose one of finding"):
        by_init(tmp_path / "set")
    assert by_init(tmp_path / "set", "data.label_column=finding")[1].classes == ["a", "b", "c"]
    assert by_init(tmp_path / "set", "data.format=folder")[1].classes == ["x", "y"]


SETS = [["clear"], ["haze", "road"], ["road"], ["haze"], ["road", "haze"], ["clear", "road"]]


@pytest.mark.parametrize("column", ["labels", "Finding Labels", "dx"])
@pytest.mark.parametrize(
    "write", [str, json.dumps, np.array, tuple, *(each.join for each in (" ", "|", "; ", ", ", "/"))]
)
def test_several_labels_in_a_cell(tmp_path, column, write):
    table = listed(tmp_path, **{column: [str(write(names)) for names in SETS]})
    file, data = by_init(table, f"data.label_column={column}")
    assert (file.task, totals(data)) == ("multilabel", {"clear": 20, "haze": 30, "road": 40})
    assert load(table, "multilabel", label_column=column).fingerprint() == data.fingerprint()
    with pytest.raises(InputError, match="set task to multilabel"):
        load(table, label_column=column)


@pytest.mark.parametrize(
    "names",
    [
        ["black dress", "black shirt", "blue dress", "blue shirt"],
        ["Potato healthy", "Potato Early blight", "Tomato healthy", "Tomato Early blight", "Pepper, bell healthy"],
        ["T-shirt/top", "Ankle boot", "Shirt", "tench; Tinca tinca"],
    ],
)
def test_long_names_are_one_class_each(tmp_path, names):
    assert by_init(listed(tmp_path, label=names))[1].classes == sorted(names)


def test_a_name_that_may_be_two_labels_is_asked_about(tmp_path):
    table = listed(tmp_path, label=["red", "wine", "red wine"])
    with pytest.raises(InputError, match=r"such as 'red wine'.* set data\.label_separators to ''"):
        by_init(table)
    assert by_init(table, "data.label_separators=''")[1].classes == ["red", "red wine", "wine"]


def test_a_comma_inside_a_name_and_lists_of_marks(tmp_path):
    table = listed(tmp_path, labels=["road, paved;water", "water", "road, paved"])
    assert totals(load(table, "multilabel")) == {"road, paved": 40, "water": 40}
    table = listed(tmp_path, label=["[1. 0. 0.]", "[0. 1. 1.]", "[0. 0. 1.]"])
    assert totals(by_init(table)[1]) == {"0": 20, "1": 20, "2": 40}


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(str.strip).filter(bool), max_size=4))
def test_a_list_as_python_writes_it_gives_its_names(names):
    assert labels_in(str(names), ";") == names


@pytest.mark.parametrize("unknown", ["-1", "-1.0", "\N{MINUS SIGN}1", "-1.00e+00"])
def test_uncertain_findings_count_in_neither_the_loss_nor_the_scores(tmp_path, unknown):
    findings = {
        "No Finding": ["1.0", "", "", ""],
        "Edema": ["", "1.0", unknown, "1.0"],
        "Fracture": ["", "0.0", "1.0", unknown],
    }
    table = listed(tmp_path, 40, Sex=["F", "M"], Never=[0], **findings)
    file, data = by_init(table)
    assert (file.task, totals(data)) == ("multilabel", {"Edema": 20, "Fracture": 10, "No Finding": 10})
    assert "20 labels are unknown" in said(data)
    assert "No row marks Never" in said(data)

    run = start_run(tmp_path / "run", {"task": "multilabel", "data": file.data}, train={"epochs": 1})
    logits = torch.zeros(run.task.targets.shape, requires_grad=True)
    run.task.criterion(logits, run.task.targets).sum().backward()
    assert np.array_equal(logits.grad == 0, data.splits["train"].unknown)
    finish(run)
    stored = Predictions.from_parquet(run.folder.predictions.read_bytes())
    assert np.array_equal(stored.by_class["counted"], ~data.splits["test"].unknown)
    assert data.splits["test"].unknown.any()


def test_a_class_with_marks_of_another_kind_does_not_vanish(tmp_path):
    table = listed(tmp_path, a=[0, 1], b=[1, 1, 0], c=["1", "0", "?"])
    with pytest.raises(InputError, match=r"line 4: the column 'c' holds '\?', not 0 or 1"):
        load(table, "multilabel")
    assert totals(load(table, "multilabel", unknown=["?"])) == {"a": 30, "b": 40, "c": 20}


def test_minus_one_is_unknown_unless_it_is_the_only_no(tmp_path):
    table = listed(tmp_path, 120, label=["rash", "mole"], skin=np.repeat([1, 2, 3] * 3 + [-1], 2), male=[1, -1, -1])
    groups = load(table, group_column="skin").groups
    assert {name: sum(groups.counts(split)[name] for split in groups.finest) for name in groups.names} == dict.fromkeys(
        "123", 36
    )
    assert load(table, group_column="male").groups.names == ["-1", "1"]
    assert totals(load(table, label_column="male")) == {"-1": 80, "1": 40}
    data = load(table, label_column="skin")
    assert (data.classes, data.describe().left_out) == (["1", "2", "3"], {"rows whose label is unknown": 12})
    assert len(load(table, label_column="skin", unknown=[]).classes) == 4


def test_rows_are_excluded_by_any_column_before_their_files_are_looked_for(tmp_path):
    table = listed(tmp_path, label=["a", "b", "Not sure"], kids=[False] * 9 + [True], rank=[1.0] * 19 + [2.0])
    (tmp_path / "images/2.png").unlink()
    assert totals(load(table, exclude={"label": ["Not sure"], "Kids": True})) == {"a": 18, "b": 18}
    assert sum(sizes(load(table, exclude={"label": "Not sure", "rank": [2]}))) == 38
    with pytest.raises(InputError, match=r"no row has 'not sure'\. Did you mean 'Not sure'"):
        load(table, exclude={"label": ["not sure", "a"]})
    tags = listed(tmp_path, labels=["a b", "a", "b", "a b blurry", "blurry b"])
    assert totals(load(tags, "multilabel", exclude={"labels": ["blurry"]})) == {"a": 24, "b": 24}


def test_all_faults_are_told_at_once_and_bad_files_can_be_skipped(tmp_path):
    table = listed(tmp_path, label=["cat", "dog"] * 14 + ["Cat", ""])
    for row in range(11):
        (tmp_path / f"images/{row}.png").unlink()
    (tmp_path / "images/11.png").write_bytes((tmp_path / "images/12.png").read_bytes()[:100])
    with pytest.raises(InputError) as caught:
        load(table)
    for part in (
        "2 of the rows",
        "line 31: the 'label' cell is empty",
        "'cat' (28) and 'Cat' (2)",
        "12 of the images",
        "line 11: 9.png",
        "and 2 more",
    ):
        assert part in str(caught.value)
    data = load(table, skip_unreadable=True, lookalikes="merge", unknown=[""])
    assert totals(data) == {"cat": 24, "dog": 22}
    assert list(data.describe().left_out.values()) == [2, 12]


@pytest.mark.parametrize("twin", ["North east", "north east.", "north\xa0east", "north_east"])
@pytest.mark.parametrize(
    ("task", "column"), [("classification", "label"), ("classification", "group"), ("multilabel", "label")]
)
def test_lookalikes_are_refused_until_the_user_says(tmp_path, task, column, twin):
    table = listed(tmp_path, **{"label": ["a", "b"]} | {column: ["north east", "south", "north east", "south", twin]})

    def names(**answer):
        data = load(table, task, label_separators="", **answer)
        return data.groups.names if column == "group" else data.classes

    with pytest.raises(InputError, match=r"data\.lookalikes"):
        names()
    assert names(lookalikes="merge") == ["north east", "south"]
    assert len(names(lookalikes="distinct")) == 3


@pytest.mark.parametrize("closed_by", ["", '"', '"fine"'])
def test_a_stray_quote_is_named_by_its_line(tmp_path, closed_by):
    lines = ["path,label,note", *(f"{row}.png,{row % 2},ok" for row in range(320))]
    lines[101], lines[200] = '100.png,0,"blurry', f"199.png,1,{closed_by}"
    (tmp_path / "list.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"list\.csv, line 102: a quote"):
        load(tmp_path / "list.csv")


@given(
    st.lists(st.text("aé€ ,;\"'\n0", max_size=6), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, notes, delimiter, encoding, quoting):
    rows, text = [[f"{row}.png", note, "ü"] for row, note in enumerate(notes)], io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["Path", "note", "label"], *rows])
    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(text.getvalue().encode(encoding))
    assert [*map(list, read_table(path, ["path"]).rows("path", "note", "label"))] == [
        [cell.strip() for cell in row] for row in rows
    ]


def test_a_workbook_and_heic_photographs(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Scans")
    for row in [
        ["Export of March"],
        [],
        ["Image", "Label"],
        *([number, ["café", 7][number // 5]] for number in range(10)),
    ]:
        sheet.append(row)
    sheet.merge_cells("B4:B8")
    book.save(tmp_path / "labels.xlsx")
    for number in range(10):
        Image.fromarray(np.full((16, 24, 3), (20 * number, 90, 200), np.uint8)).save(tmp_path / f"{number}.HEIC")
    data = load(tmp_path / "labels.xlsx")
    assert totals(data) == {"7": 5, "café": 5}
    with (ref := data.splits["test"].images.refs[0]).open() as image:
        assert np.asarray(image)[0, 0].tolist() == pytest.approx((20 * int(ref.item), 90, 200), abs=4)


def test_parquet_follows_the_same_rules(tmp_path):
    labels = [SETS[row % 6] for row in range(60)]
    write_parquet(
        tmp_path / "all.parquet",
        map(noise, range(60)),
        labels,
        ("image", "tags"),
        is_test=np.arange(60) >= 48,
        blurry=np.arange(60) < 6,
    )
    file, data = by_init(tmp_path / "all.parquet", "data.exclude={blurry: true}")
    assert (file.task, totals(data), sizes(data)[2]) == ("multilabel", {"clear": 18, "haze": 27, "road": 36}, 12)


def test_one_camera_is_named_as_the_cause(tmp_path):
    splits = ["train"] * 80 + ["query", "gallery", "gallery", "gallery"] * 4
    people = {"identity": np.arange(96) // 4, "split": splits}
    with pytest.raises(InputError, match=r"no test query has a match from another camera.*remove the `camera` column"):
        by_init(listed(tmp_path, 96, camera=[0], **people))
    assert by_init(listed(tmp_path, 96, **people))[1].scorable_queries("test", "") == 4


def test_a_table_without_labels_says_so(tmp_path):
    with pytest.raises(InputError, match="has no column `label`"):
        load(listed(tmp_path), "multilabel")


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"is_valid": [0, 0, 0, 1, 0], "is_test": [0, 0, 0, 0, 1]}, {}),
        ({"val": [0, 0, 0, 1, 0], "test": [0, 0, 0, 0, 1]}, {}),
        (
            {"Usage": ["Training"] * 3 + ["PublicTest", "PrivateTest"]},
            {"split_names": {"PublicTest": "val", "PrivateTest": "test"}},
        ),
        ({"split": [0, 0, 0, 1, 2]}, {"split_names": {0: "train", 1: "validation", 2: "test"}}),
    ],
)
def test_splits_by_several_flags_or_by_other_names(tmp_path, columns, settings):
    splits = load(listed(tmp_path, label=[*"ab"], **columns), **settings).splits
    assert [{int(ref.source.stem) % 5 for ref in split.images.refs} for split in splits.values()] == [
        {0, 1, 2},
        {3},
        {4},
    ]


def test_what_would_be_a_guess_is_refused(tmp_path):
    with pytest.raises(InputError, match="Choose one of diagnostic"):
        by_init(listed(tmp_path, smoke=[True, False], itch=[True, True, False], diagnostic=["ACK", "NEV"]))
    photos(
        tmp_path / "set",
        names := [f"{folder}/{row}.png" for row, folder in enumerate(["train", "test"] * 9 + ["extra"])],
    )
    with pytest.raises(InputError, match="line 20: its image is in no split's folder"):
        load(write_table(tmp_path / "set/list.csv", path=names, label=[*"aabb" * 5][:19]))


def test_a_row_number_does_not_pass_for_the_images_name(tmp_path):
    photos(tmp_path, names := [f"{19 - row}.png" for row in range(20)])
    test = load(write_table(tmp_path / "list.csv", image_id=range(20), photo=names, label=[*"ab"] * 10)).splits["test"]
    assert [int(ref.source.stem) % 2 for ref in test.images.refs] == (1 - test.labels).tolist()
