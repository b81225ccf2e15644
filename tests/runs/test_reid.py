import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from tests import trees
from tests.helpers import load_data, start_run
from trainables.data.augment import Augment, draw, erased, shift_and_flip
from trainables.data.reid.sampling import covering_clips, identity_chunks, pieces, random_clip
from trainables.data.reid.source import PROTOCOLS
from trainables.errors import InputError
from trainables.metrics import ranking
from trainables.metrics.estimate import Blocks
from trainables.metrics.ranking import RetrievalProtocol, rank_gallery
from trainables.predict import load_model
from trainables.tasks.reid.losses import clothes_adversarial_loss, triplet_loss
from trainables.testing import finish


def test_cal_leaves_the_persons_other_outfits_out_of_the_denominator():
    logits, worn = 16 * torch.tensor([[0.5, 0.25, 0.25, 0]]), torch.tensor([0])
    loss = clothes_adversarial_loss(logits, worn, torch.tensor([[True, True, False, False]]), 0.1)
    assert (loss.item(), F.cross_entropy(logits, worn).item()) == pytest.approx((0.052669, 0.036300), abs=1e-5)


def test_triplet_loss_takes_the_hardest_pairs():
    embeddings = torch.tensor([[2.0, 0], [0, 1], [1, 0], [-1, 0]])
    # Hardest positive and negative distances: (1, 0), (1, 1), (2, 0) and (2, 1).
    assert triplet_loss(embeddings, torch.tensor([0, 0, 1, 1]), 0.3).item() == pytest.approx(1.3)
    assert triplet_loss(embeddings, torch.zeros(4), 0.3).item() == 0


@pytest.mark.parametrize(
    ("suffix", "mean_ap", "cmc"),
    [
        ("", 0.6, [0.5, 1, 1, 1]),
        ("_same_clothes", 0.75, [0.5, 1, 1, 1]),
        ("_clothes_changing", 0.291667, [0, 0, 0.5, 1]),
    ],
)
def test_cmc_and_map_under_each_protocol(suffix, mean_ap, cmc):
    gallery = torch.tensor([(1, 0, 0), (2, 1, 2), (1, 1, 0), (3, 0, 3), (1, 2, 1), (2, 2, 4)])
    query = torch.tensor([(1, 0, 0), (2, 0, 2), (4, 0, 5)])
    distances = torch.tensor([[1, 2, 3, 4, 5, 6], [3, 1, 4, 2, 6, 5], [1, 2, 3, 4, 5, 6]]) / 10
    result = rank_gallery(lambda rows: -distances[rows], query, gallery, PROTOCOLS)[suffix]
    assert result.mean_average_precision(Blocks.none(3)).value == pytest.approx(mean_ap, abs=1e-5)
    assert [result.cmc(rank, Blocks.none(3)).value for rank in (1, 2, 3, 4)] == cmc


@given(st.integers(0, 9999), st.sampled_from([*PROTOCOLS.values(), RetrievalProtocol(cameras=(1, 2))]))
def test_ranking_in_chunks_agrees_with_scikit_learn_query_by_query(seed, protocol):
    random = np.random.default_rng(seed)
    query, gallery, similarity = random.integers(0, 3, (7, 3)), random.integers(0, 3, (25, 3)), random.random((7, 25))
    expected = []
    for (identity, camera, outfit), scores in zip(query, similarity, strict=True):
        same_person, same_outfit = gallery[:, 0] == identity, gallery[:, 2] == outfit
        unfit = {"any": False, "same": ~same_outfit, "changed": same_outfit}[protocol.outfit]
        kept = ~(same_person & ((gallery[:, 1] == camera) | unfit))
        if protocol.cameras:
            kept &= (gallery[:, 1] > 0) & (camera > 0)
        if (same_person & kept).any():
            expected.append(
                (
                    average_precision_score(same_person[kept], scores[kept]),
                    (scores[kept] >= scores[same_person & kept].max()).sum(),
                )
            )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "PAIRS_IN_A_CHUNK", 60)
        labels = torch.from_numpy(query), torch.from_numpy(gallery)
        result = rank_gallery(torch.from_numpy(similarity).__getitem__, *labels, {"": protocol})[""]
        assert protocol.scorable_queries(*labels) == len(expected)
    matched = result.first_match > 0
    assert result.average_precision[matched].tolist() == pytest.approx([each for each, _ in expected])
    assert result.first_match[matched].tolist() == [each for _, each in expected]


LARGE_GALLERY = """
import resource, torch
from trainables.data.reid.source import PROTOCOLS
from trainables.metrics.ranking import rank_gallery
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
gallery, labels = torch.randn(100_000, 4096), torch.randint(1000, (100_000, 3))
rank_gallery(lambda rows: gallery[:300][rows] @ gallery.T, labels[:300], labels, PROTOCOLS)
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""


@pytest.mark.slow
def test_a_gallery_of_100_000_is_ranked_in_2_gb_with_its_embeddings():
    # The shell keeps this process's own peak from being handed down.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, LARGE_GALLERY]
    assert 1.5e9 < int(subprocess.run(command, capture_output=True, check=True).stdout) < 2e9


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(0, 99))
def test_chunks_hold_one_identity_and_repeat_a_sample_only_when_they_must(counts, seed):
    random = torch.Generator().manual_seed(seed)
    identities = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))[
        torch.randperm(sum(counts), generator=random)
    ]
    chunks = identity_chunks(identities, 4, random)
    assert (identities[chunks] == identities[chunks[:, :1]]).all()
    assert identities[chunks[:, 0]].bincount().tolist() == [max(1, count // 4) for count in counts]
    ample = chunks[torch.tensor(counts)[identities[chunks[:, 0]]] >= 4]
    assert len(ample.unique()) == ample.numel()


@given(st.integers(1, 200))
def test_clips_cover_a_tracklet(length):
    span = range(100, 100 + length)
    clips = covering_clips(span, 8, 4)
    assert [len(clip) for clip in clips] == [8] * -(-length // 8)
    assert {frame for clip in clips for frame in clip} == set(span)
    assert [frame for piece in pieces(span) for frame in piece] == list(span)
    assert len(pieces(span)) == max(1, length // 64)
    clip = list(random_clip(span, 8, 4, torch.Generator().manual_seed(length)))
    assert (len(clip), clip, len(set(clip)) == 8) == (8, sorted(clip), length >= 8)
    assert set(clip) <= set(span)
    assert length < 32 or set(np.diff(clip)) == {4}


def test_a_clips_frames_are_augmented_alike_and_erasing_keeps_to_its_range():
    random = torch.Generator().manual_seed(0)
    clips = torch.randint(256, (6, 1, 16, 8, 3), generator=random, dtype=torch.uint8).expand(-1, 4, -1, -1, -1)
    settings = Augment(shift=1, flip=True, enlarge=0.5, erase=1)
    draws = draw(6, settings, random)
    result = erased(shift_and_flip(clips, settings, draws).movedim(-1, 1), 1, (0.5,) * 3, draws)
    assert (result == result[:, :, :1]).all()
    shares = erased(torch.zeros(400, 1, 128, 64), 0.5, (1.0,), draw(400, settings, random)).mean((1, 2, 3))
    assert 0.4 < (shares > 0).float().mean() < 0.6
    assert 0.018 < shares[shares > 0].min() < shares.max() < 0.41


@pytest.mark.parametrize(
    ("layout", "train", "query", "gallery", "scorable"),
    [
        ("prcc", 24, 12, 6, [12, 6, 6]),
        ("vc_clothes", 32, 24, 24, [24, 12, 12]),
        ("ltcc", 24, 18, 18, [18, 12, 18]),
        ("celeb_reid", 16, 12, 12, [12, 0, 0]),
        ("market1501", 16, 12, 13, [12, 0, 0]),
        ("ccvid", 12, 3, 6, [3, 3, 3]),
    ],
)
def test_each_layout_with_validation_on_held_out_identities(tmp_path, layout, train, query, gallery, scorable):
    root = trees.BY_FORMAT[layout](tmp_path)
    data = load_data("reid", format=layout, path=tmp_path)
    assert data.fingerprint() == load_data("reid", format=layout, path=root).fingerprint()
    assert [len(people.spans) for people in (data.train, *data.held_out["test"])] == [train, query, gallery]
    assert [data.scorable_queries("test", suffix) for suffix in PROTOCOLS] == scorable
    assert [len(people.labels[:, 0].unique()) for people in (data.train, *data.held_out["validation"])] == [4, 2, 2]
    assert not set(data.train.frames.looks) & set(data.held_out["validation"][0].frames.looks)
    assert len(data.train.labels[:, 2].unique()) == (8 if data.has_outfits else 4)


def test_a_table_gives_the_same_data_as_the_layout(tmp_path):
    root = trees.ltcc(tmp_path)
    lines = ["path,identity,clothes,camera,split"]
    for folder, split in {"train": "train", "query": "query", "test": "gallery"}.items():
        for path in sorted((root / folder).iterdir(), key=lambda path: path.name[-10:]):
            lines.append(",".join([f"{folder}/{path.name}", *path.name.split("_")[:3], split]))
    (root / "table.csv").write_text("\n".join(lines))
    results = [
        finish(
            start_run(tmp_path / name, {"task": "reid", "data": {"format": name, "path": path}}, train={"epochs": 1})
        )
        for name, path in {"ltcc": root, "table": root / "table.csv"}.items()
    ]
    assert results[0] == results[1]


def test_cal_starts_at_its_epoch_and_the_probe_reaches_only_the_uniformity_loss(tmp_path):
    base = {"task": "reid", "data": {"format": "ltcc", "path": trees.ltcc(tmp_path), "size": 32}}
    # Without BatchNorm in training mode, the probe can reach another loss only by being counted in it.
    losses = {}
    for name, methods in {"plain": {}, "probed": {"zero_input": {"input": "random"}}}.items():
        run = start_run(
            tmp_path / name, base, train={"cal_start": 1, "triplet_weight": 1, "lr": 1e-12}, regularizers=methods
        )
        run.task.eval()
        before, after = (
            run.task.step(next(run.task.batches(epoch, None)), run.stack, run.updaters) for epoch in (0, 1)
        )
        assert after.keys() - before.keys() == {"clothes_loss", "cal_loss"}
        losses[name] = {key: loss.item() for key, loss in after.items() if key != "uniformity_loss"}
    assert losses["probed"] == pytest.approx(losses["plain"], rel=1e-5)


def test_cal_is_refused_without_clothes_labels(tmp_path):
    with pytest.raises(InputError, match="CAL needs clothes labels"):
        start_run(
            tmp_path,
            {"task": "reid", "data": {"format": "celeb_reid", "path": trees.celeb_reid(tmp_path)}},
            train={"cal_start": 0},
        )


@pytest.mark.parametrize("layout", ["prcc", "ccvid"])
def test_the_export_embeds_what_was_scored(tmp_path, layout):
    base = {"task": "reid", "data": {"format": layout, "path": trees.BY_FORMAT[layout](tmp_path)}}
    run = start_run(tmp_path / "run", base, train={"epochs": 1, "augment": {"flip": True}})
    result, model = finish(run), load_model(tmp_path / "run")

    def embeddings(people):
        files = [ref.source for ref in people.frames.refs]
        if layout == "prcc":
            return model.embed(files)
        return torch.stack([model.embed_tracklet(files[span.start : span.stop]) for span in people.spans])

    query, gallery = run.task.data.held_out["test"]
    similarity = embeddings(query) @ embeddings(gallery).T
    again = rank_gallery(similarity.__getitem__, query.labels, gallery.labels, PROTOCOLS)[""]
    assert again.mean_average_precision(Blocks.none(len(similarity))).value == pytest.approx(result.test["map"])
