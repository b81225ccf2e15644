"""Hold-outs follow the data's own shares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.downloads import listed
from tests.helpers import load_data
from trainables.data.splitting.hold_out import Pool
from trainables.data.splitting.strata import group_strata, one_hot


def three_splits(labels, groups=None, clusters=None, seed=0):
    count = len(labels)
    strata = [] if groups is None else group_strata([(group,) for group in groups], labels)
    order = np.random.default_rng(seed).permutation(count)
    pool = Pool(order, np.arange(count) if clusters is None else clusters, one_hot(labels), seed, strata)
    test, validation = (pool.take_counts("", pool.in_proportion(share), share) for share in (0.2, 0.1))
    return pool.rows, validation, test


@given(st.lists(st.integers(1, 200), min_size=2, max_size=8).filter(lambda counts: max(counts) > 2), st.integers(0, 99))
def test_each_class_gives_its_share_or_a_few_and_stays_in_training(counts, seed):
    labels, counts = np.repeat(np.arange(len(counts)), counts), np.array(counts)
    groups = np.random.default_rng(seed).integers(3, size=len(labels))
    parts = three_splits(labels, groups, seed=seed)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    train, validation, test = (np.bincount(labels[rows], minlength=len(counts)) for rows in parts)
    assert train.all()
    assert (validation * test)[counts >= 3].all()
    assert (test == np.round(0.2 * counts))[counts >= 15].all()
    assert (validation == np.round(0.1 * counts))[counts >= 30].all()
    assert (validation >= 3)[counts >= 15].all()


def test_the_imbalance_in_training_is_the_datas_own_unless_counts_are_equal(tmp_path):
    table = listed(tmp_path, 545, label=["rare"] * 45 + ["usual"] * 500)
    counts = [
        [
            load_data("classification", format="table", path=table, **more).counts(split).tolist()
            for split in ("train", "test")
        ]
        for more in ({}, {"hold_out": "equal"})
    ]
    assert counts == [[[32, 350], [9, 100]], [[20, 419], [15, 54]]]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_group_is_in_every_split_whichever_column_is_audited(tmp_path, seed):
    table = listed(tmp_path, 300, label=[*"abc"], site=["tiny"] * 4 + ["large"] * 200 + ["small"] * 96, sex=[*"fm"])
    audited, plain = (
        load_data("classification", format="table", path=table, seed=seed, group_column=each) for each in ("site", None)
    )
    assert [audited.groups.counts(split)["tiny"] for split in audited.splits] == [2, 1, 1]
    assert audited.groups.counts("test")["small"] in (19, 20)
    assert audited.splits["test"].images.digest == plain.splits["test"].images.digest


def test_each_of_500_groups_of_six_is_in_test():
    groups = np.arange(3000) // 6
    train, _, test = three_splits(np.random.default_rng(0).integers(2, size=3000), groups)
    assert (len(set(groups[test])), len(set(groups[train])), len(test)) == (500, 500, 600)


@pytest.mark.parametrize("seed", range(3))
def test_units_of_very_different_sizes_still_give_each_class_its_share(seed):
    random = np.random.default_rng(seed)
    units = np.repeat(np.arange(300), (random.pareto(1.2, 300) * 4).clip(1, 600).astype(int))
    labels = random.choice(8, len(units), p=np.array([40, 25, 15, 10, 5, 2, 2, 1]) / 100)
    _, validation, test = three_splits(labels, clusters=units, seed=seed)
    for rows, share in ((test, 0.2), (validation, 0.1)):
        assert np.bincount(labels[rows]) == pytest.approx(share * np.bincount(labels), rel=0.05, abs=2)
        assert np.bincount(units[rows]).max() <= 0.3 * len(rows)


def test_very_rare_tags_do_not_swell_the_test_split():
    random = np.random.default_rng(0)
    present = random.random((3000, 2000)) < np.r_[0.5, 0.1, 0.01, np.full(1997, 0.0008)]
    present = present[:, present.any(0)]
    pool = Pool(random.permutation(3000), np.arange(3000), sparse.csr_array(present, dtype=np.int32), 0)
    test, validation = pool.take_size("", 600), pool.take_size("", 300)
    assert (len(test), len(validation)) == (600, 300)
    assert present[pool.rows].any(0).all()
    assert present[test, :3].sum(0) == pytest.approx(0.2 * present[:, :3].sum(0), rel=0.1, abs=1)


@pytest.mark.parametrize("seed", range(10))
def test_a_class_is_held_out_from_several_units_though_one_has_all_the_rows_it_needs(seed):
    random = np.random.default_rng(seed)
    sizes = [18] * 4 + [1] * 12
    rare_units = np.repeat(np.arange(len(sizes)), sizes)
    units = np.concatenate([rare_units, random.integers(16, 200, 2000)])
    labels = np.concatenate([np.zeros(len(rare_units), int), random.integers(1, 5, 2000)])
    *_, test = three_splits(labels, clusters=units, seed=seed)
    assert len(set(units[test][labels[test] == 0])) >= 3
