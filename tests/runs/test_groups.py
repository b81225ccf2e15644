import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_difference, equalized_odds_difference
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from tests import trees
from tests.helpers import load_data, noise, save_image, write_parquet
from trainables.data.decoding import PhotoDecoder
from trainables.errors import InputError
from trainables.metrics.groups import group_metrics


def load(**settings):
    return load_data("classification", **settings)


@given(st.integers(0, 9999), st.integers(2, 3), st.integers(2, 4))
def test_group_metrics_agree_with_fairlearn(seed, classes, count):
    random = np.random.default_rng(seed)
    # Every class occurs in every group, since fairlearn takes an undefined rate for 0.
    cells = np.concatenate([np.arange(classes * count), random.integers(0, classes * count, 40)])
    (groups, labels), predicted = divmod(cells, classes), random.integers(0, classes, len(cells))
    by_group = MetricFrame(metrics=accuracy_score, y_true=labels, y_pred=predicted, sensitive_features=groups).by_group
    gaps = [
        max(gap(labels == label, predicted == label, sensitive_features=groups) for label in range(classes))
        for gap in (demographic_parity_difference, equalized_odds_difference)
    ]
    expected = [by_group.min(), by_group.mean(), *gaps]
    assert list(group_metrics(predicted, labels, groups, groups).values()) == pytest.approx(expected)


def test_a_rate_with_no_rows_makes_no_gap():
    labels, groups = np.array([0, 1, 0]), np.array([0, 0, 2])
    assert group_metrics(labels, labels, groups, groups)["equalised_odds_gap"] == 0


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
    with pytest.raises(InputError, match=r"has no 'grop'\. Did you mean 'group'"):
        load(format="parquet", path=tmp_path / "all.parquet", group_column="grop")
    (tmp_path / "all.csv").write_text("path,label,group\n" + rows.replace("0.png,0,50+", "0.png,0,"), encoding="utf-8")
    with pytest.raises(InputError, match=r"0\.png has no group"):
        load(format="table", path=tmp_path / "all.csv")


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
    assert [data.groups.names[member] for member in data.groups.members["test"]] == expected
