import numpy as np
import pandas
import pytest
from fairlearn.metrics import demographic_parity_difference
from sklearn.metrics import roc_auc_score

from tests import trees
from tests.helpers import load_data, noise, save_image, start_run, write_parquet
from trainables.data.decoding import PhotoDecoder
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.testing import finish, same_weights


def load(**settings):
    return load_data("classification", **settings)


def test_a_planted_colour_has_its_strength_in_training_and_none_elsewhere():
    settings = {"classes": ["7", "1"], "long_tail": {"ratio": 1, "head": 100}, "shortcut": {"strength": 0.9}}
    data = load(format="digits", **settings)
    assert data.groups.counts("train") == {"7 | hue 0": 90, "7 | hue 180": 10, "1 | hue 0": 10, "1 | hue 180": 90}
    assert [set(data.groups.counts(split).values()) for split in ("validation", "test")] == [{9}, {18}]
    test = data.splits["test"]
    for ref, colour in zip(test.images.refs, test.attributes, strict=True):
        red, green, blue = np.moveaxis(PhotoDecoder(3, (8, 8))(ref), -1, 0)
        lit, dark = (red, green) if colour == "hue 0" else (green, red)
        assert (np.array_equal(lit, ref.source), dark.any(), np.array_equal(blue, green)) == (True, False, True)
    weaker = load(format="digits", **settings | {"shortcut": {"strength": 0.8}})
    assert weaker.splits["train"].images.digest != data.splits["train"].images.digest


def test_a_group_column_in_parquet_and_in_a_table(tmp_path):
    labels, groups = [0, 1] * 30, ["50+"] * 40 + ["a/b"] * 10 + ["女"] * 10
    write_parquet(tmp_path / "all.parquet", map(noise, range(60)), labels, group=groups)
    for number in range(60):
        save_image(tmp_path / f"{number}.png", noise(number))
    rows = "".join(
        f"{number}.png,{label},{group}\n" for number, (label, group) in enumerate(zip(labels, groups, strict=True))
    )
    (tmp_path / "all.csv").write_text("path,label,Group\n" + rows, encoding="utf-8")
    parquet, table = (
        load(format="parquet", path=tmp_path / "all.parquet"),
        load(format="table", path=tmp_path / "all.csv"),
    )
    assert parquet.fingerprint() == table.fingerprint()
    assert table.groups.counts("test") == {"50+": 8, "a/b": 2, "女": 2}
    assert load(format="table", path=tmp_path / "all.csv", group_by_class=True).groups.names[:2] == [
        "0 | 50+",
        "0 | a/b",
    ]
    assert load(format="table", path=tmp_path / "all.csv", group_column=None).groups is None
    with pytest.raises(InputError, match=r"has no column 'grop'\. Did you mean 'group'"):
        load(format="parquet", path=tmp_path / "all.parquet", group_column="grop")


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """The same 120 images as a table and as Parquet. Every seventh has no known sex."""
    folder, rows = tmp_path_factory.mktemp("patients"), np.arange(120)
    columns = {
        "Sex": np.where(rows % 7, np.array(["f", "m"])[rows // 2 % 2], ""),
        "age": (rows // 4 % 3).astype(str),
        "patient": np.char.add("p", (rows // 2).astype(str)),
    }
    write_parquet(folder / "all.parquet", map(noise, rows), (rows % 2).tolist(), **columns)
    paths = [save_image(folder / f"scans/p{row // 2}_{row}.png", noise(row)).relative_to(folder) for row in rows]
    pandas.DataFrame({"path": paths, "label": rows % 2, **columns}).to_csv(folder / "all.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("task", "file"), [("classification", "all.csv"), ("classification", "all.parquet"), ("multilabel", "all.csv")]
)
def test_what_is_audited_changes_neither_the_splits_nor_the_training(patients, tmp_path, task, file):
    base = {"task": task, "data": {"format": "table" if file == "all.csv" else "parquet", "path": patients / file}}
    audits = [{}, {"group_column": "sex"}, {"group_column": ["sex", "age"]}]
    for place, audit in enumerate(audits):
        fitted = {"fit_share": 0.5} if task == "classification" else {}
        result = finish(
            start_run(tmp_path / str(place), base, data=audit | fitted | {"unit": "patient"}, train={"epochs": 1})
        )
    assert same_weights(tmp_path / "0", tmp_path / "1")
    assert same_weights(tmp_path / "0", tmp_path / "2")
    plain, audited = (pandas.read_parquet(tmp_path / f"{place}/predictions.parquet") for place in (0, 2))
    pandas.testing.assert_frame_equal(audited[plain.columns], plain)
    source = pandas.read_csv(patients / "all.csv", dtype=str, keep_default_na=False)
    source = source.set_index("path").loc[audited["item"]] if file == "all.csv" else source.loc[audited["item"]]
    audited.columns = audited.columns.str.lower()
    assert audited[["unit", "sex", "age"]].to_numpy().tolist() == source[["patient", "Sex", "age"]].to_numpy().tolist()
    sizes = {name.lower(): size for name, size in result.details["test"]["group_size"].items()}
    assert sizes["sex=f"] + sizes["sex=m"] == (source["Sex"] != "").sum() < len(source)
    assert sizes["sex=f & age=1"] == len(source.query("Sex == 'f' and age == '1'"))


def test_a_classifiers_table_gives_its_scores(patients, tmp_path):
    base = {
        "task": "classification",
        "data": {"format": "table", "path": patients / "all.csv", "group_column": ["sex", "age"], "unit": None},
    }
    result = finish(start_run(tmp_path, base, train={"epochs": 1}, regularizers={"group_dro": {}}))
    table = pandas.read_parquet(tmp_path / "predictions.parquet")
    assert list(table) == ["item", "label", "predicted", "sex", "age", "p.0", "p.1"]
    assert (table.label == table.predicted).mean() == result.test["accuracy"]
    assert load_model(tmp_path).predict([patients / item for item in table["item"]]) == table.predicted.tolist()
    assert roc_auc_score(table.label, table["p.1"]) == pytest.approx(result.test["auroc"])
    gap = demographic_parity_difference(table.label, table.predicted, sensitive_features=table.sex)
    assert result.test["demographic_parity_gap.sex"] == pytest.approx(gap)


def test_units_come_from_a_column_or_a_part_of_the_path(patients):
    def units(unit, **source):
        data = load(**{"format": "table", "path": patients / "all.csv", "unit": unit} | source)
        return data.naming.columns(data.splits["test"].images)["unit"].tolist()

    assert units("Patient") == units({"pattern": "/(p.*)_"}) == units({"pattern": r"p\d+"})
    for unit, source, message in [
        ("patent", {}, "has no column 'patent'. Did you mean 'patient'"),
        ({"folder": 2}, {}, "has no folder at level 2"),
        ({"pattern": "video"}, {}, "does not match the pattern"),
        ({"pattern": "("}, {}, "data.unit: pattern: should be a valid regular expression"),
        ("patient", {"format": "digits", "path": None}, "this format has no column 'patient'"),
    ]:
        with pytest.raises(InputError, match=message):
            units(unit, **source)


def test_waterbirds(tmp_path):
    root, lines = tmp_path / "waterbird_complete95_forest2water2", ["img_id,img_filename,y,split,place,place_filename"]
    for number in range(12):
        save_image(root / f"001.Albatross/{number}.jpg", noise(number))
        lines.append(
            f"{number},001.Albatross/{number}.jpg,{number % 2},{number // 4},{int(number % 4 == 3)},/o/ocean/1.jpg"
        )
    (root / "metadata.csv").write_text("\n".join(lines))
    expected = {"landbird | land": 2, "landbird | water": 0, "waterbird | land": 1, "waterbird | water": 1}
    assert load(format="waterbirds", path=tmp_path).groups.counts("validation") == expected


def test_celeba_attributes_as_class_and_group(tmp_path):
    data = load(format="celeba", path=trees.celeba(tmp_path, 48), attributes=["Blond_Hair"], group_attribute="Male")
    numbers = [int(ref.source.stem) - 1 for ref in data.splits["test"].images.refs]
    expected = [f"{'not ' * (not number & 4)}Blond_Hair | {'not ' * (not number & 1)}Male" for number in numbers]
    assert [data.groups.names[member] for member in data.groups.finest["test"].members] == expected
