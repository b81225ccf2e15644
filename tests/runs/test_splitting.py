import pytest

from tests.helpers import load_data, noise, write_parquet
from trainables.data.splitting.pools import long_tail_counts
from trainables.errors import InputError
from trainables.metrics.classification import shot_groups


def test_cifar10_long_tail_counts():
    assert long_tail_counts(5000, 100, 10).tolist() == [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert [long_tail_counts(5000, ratio, 10).sum() for ratio in (50, 10)] == [13996, 20431]


@pytest.mark.parametrize(
    ("ratio", "first", "last", "total", "groups"),
    [
        (100, [500, 477, 455, 434, 415], [6, 5, 5, 5, 5], 10847, [35, 35, 30]),
        (50, [500, 480, 462, 444, 426], [11, 11, 10, 10, 10], 12608, [41, 41, 18]),
        (10, [500, 488, 477, 466, 455], [54, 53, 52, 51, 50], 19573, [69, 31, 0]),
    ],
)
def test_cifar100_long_tail_counts(ratio, first, last, total, groups):
    counts = long_tail_counts(500, ratio, 100)
    assert (counts[:5].tolist(), counts[-5:].tolist(), counts.sum()) == (first, last, total)
    assert [members.sum() for members in shot_groups(counts).values()] == groups


def test_validation_is_held_out_before_the_cut():
    data = load_data("classification", format="digits", long_tail={"ratio": 50})
    assert set(data.counts("validation")) == {18}
    assert set(data.counts("test")) == {36}
    assert data.counts("train").tolist() == long_tail_counts(124, 50, 10).tolist()
    names = [ref.name for split in data.splits.values() for ref in split.images.refs]
    assert len(set(names)) == len(names)


def test_the_data_seed_alone_fixes_the_splits():
    first, again, other = (load_data("classification", format="digits", seed=seed).fingerprint() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("official", ["test", "validation"])
def test_an_official_split_becomes_test_whole(tmp_path, official):
    write_parquet(tmp_path / "train.parquet", map(noise, range(20)), [0, 1] * 10)
    write_parquet(tmp_path / f"{official}.parquet", map(noise, range(20, 26)), [0, 1] * 3)
    splits = load_data("classification", format="parquet", path=tmp_path).splits
    assert [official in ref.name.rpartition("/")[2] for ref in splits["test"].images.refs] == [True] * 6
    assert ["train.parquet" in ref.name for ref in splits["validation"].images.refs] == [True] * 4


@pytest.mark.parametrize(
    ("cut", "message"), [({"head": 500}, r"head: 500 .* Use 178 or less"), ({"head": 20}, "leaves '9' no image")]
)
def test_impossible_cuts_are_refused(cut, message):
    with pytest.raises(InputError, match=message):
        load_data("classification", format="digits", long_tail=cut)
