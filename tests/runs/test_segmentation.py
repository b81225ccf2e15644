import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import jaccard_score, recall_score
from torchvision.transforms.v2.functional import adjust_hue, adjust_saturation

from tests import trees
from tests.helpers import load_data, noise, plan_of, save_image, start_run
from trainables.conventions import VOID
from trainables.data.images import ImageList, ImageRef
from trainables.data.preprocessing import Preprocessing
from trainables.data.segmentation.dataset import Masked
from trainables.data.segmentation.feed import MaskedFeed
from trainables.data.segmentation.masks import MaskDecoder
from trainables.data.segmentation.transforms import JointAugment, jittered
from trainables.errors import InputError
from trainables.metrics.estimate import Blocks
from trainables.metrics.segmentation import pixel_counts, segmentation_estimates
from trainables.models.semantic_fpn import bilinear
from trainables.predict import load_model
from trainables.regularizers import Batch, Stack, ZeroInput, uniformity_loss
from trainables.tasks.segmentation.task import pixel_losses
from trainables.testing import finish


def test_the_probes_map_is_averaged_over_space_before_the_loss():
    maps = torch.tensor([[[[1.0, 3], [5, 7]], [[0, 0], [0, 0]], [[2, 2], [4, 0]]]])
    assert [uniformity_loss(each).item() for each in (maps, bilinear(maps, (8, 8)))] == pytest.approx([2, 2])
    assert uniformity_loss(torch.tensor([[[[1.0, 1], [-1, -1]], [[-1, -1], [1, 1]]]])).item() == 0


def test_scores_are_summed_over_images_after_reducing_the_zero_label():
    raw = np.array([[0, 1, 1, 1, 2, 2, 3, 0]], np.uint8)
    labels = torch.from_numpy(MaskDecoder((1, 2, 3, 4, 5))(ImageRef(raw, "mask"))).flatten()
    predicted = torch.tensor([3, 0, 0, 1, 1, 1, 4, 2])
    assert labels.tolist() == [255, 0, 0, 0, 1, 1, 2, 255]
    counts = np.stack([pixel_counts(predicted[rows], labels[rows], 5) for rows in (slice(3), slice(3, None))])
    found = segmentation_estimates(counts, list("abcde"), Blocks.of_units(np.arange(2)))
    np.testing.assert_allclose(found["class_iou"].score, [2 / 3, 2 / 3, 0, np.nan, 0])
    np.testing.assert_allclose(found["class_accuracy"].score, [2 / 3, 1, 0, np.nan, np.nan])
    assert [found[name].value for name in ("miou", "macc", "aacc")] == pytest.approx([1 / 3, 5 / 9, 2 / 3])
    assert sorted(found["aacc"].values[1:]) == [0.5, 1]


@given(st.lists(st.tuples(st.integers(0, 39), st.sampled_from([0, 1, 2, 39, VOID])), max_size=80))
def test_scores_agree_with_scikit_learn(pairs):
    predicted, labels = torch.tensor([(0, 0), *pairs]).T
    metrics = segmentation_estimates(pixel_counts(predicted, labels.byte(), 40).numpy()[None], [], Blocks.none(1))
    truth, answer = labels[labels != VOID], predicted[labels != VOID]
    assert metrics["miou"].value == pytest.approx(jaccard_score(truth, answer, average="macro"))
    assert metrics["macc"].value == pytest.approx(recall_score(truth, answer, labels=truth.unique(), average="macro"))


@pytest.mark.parametrize("seed", range(24))
def test_image_and_mask_move_together(seed):
    mask = trees.blocks(seed, 32, 48, [1, 2, 3])
    images, masks = (ImageList([ImageRef(pixels, "blocks")]) for pixels in (60 * mask, mask))
    splits = {"train": Masked(images, masks, MaskDecoder((0, 1, 2, 3)), np.zeros(0))}
    preprocessing = Preprocessing(channels=1, size=(40, 40), fit="original", crop_share=1, mean=(0,), std=(60 / 255,))
    settings = JointAugment(scale=(0.7, 2), flip=True, max_class_share=0.75)
    feed = MaskedFeed(splits, preprocessing, settings, None, "cpu")
    [(inputs, labels)] = feed.augmented([torch.tensor([0])], torch.Generator().manual_seed(seed))
    assert labels.shape == inputs.shape[1:] == (1, 40, 40)
    assert (inputs[0][labels == VOID] == 0).all()
    # Only pixels at the edges of the blocks are blends.
    assert (inputs[0].round() == labels)[labels != VOID].float().mean() > 0.85


@given(st.lists(st.just(0.0) | st.floats(-1, 1), min_size=4, max_size=4), st.sampled_from([1, 3]))
def test_jitter_agrees_with_torchvision(amounts, channels):
    # Half of the pixels have few levels, so that channels tie.
    image = torch.from_numpy(np.concatenate([noise(0), noise(1) // 128 * 255])[..., :channels])
    brightness, contrast, saturation, hue = amounts
    colours = ((image + 32.0 * brightness).clamp(0, 255) * (1 + contrast / 2)).clamp(0, 255).movedim(-1, 0) / 255
    expected = adjust_hue(adjust_saturation(colours, 1 + saturation / 2), hue / 10).movedim(0, -1) * 255
    assert torch.allclose(jittered(image, amounts).float(), expected, atol=0.01)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_losses_by_pixel_are_pytorchs(smoothing):
    logits, labels = torch.randn(2, 5, 3, 4), torch.randint(5, (2, 3, 4)).index_fill(2, torch.tensor(1), VOID)
    expected = F.cross_entropy(logits, labels, ignore_index=VOID, reduction="none", label_smoothing=smoothing)
    assert torch.allclose(pixel_losses(logits, labels, smoothing), expected, atol=1e-6)


def write_pairs(root, pattern="{kind}/{split}", save_mask=lambda mask: Image.fromarray(mask), values=(0, 1, 2, 9)):
    for number, split in enumerate(["train"] * 4 + ["val", "test"]):
        save_image(root / pattern.format(kind="images", split=split) / f"{number}.png", noise(number, 16, 24))
        folder = root / pattern.format(kind="masks", split=split)
        folder.mkdir(parents=True, exist_ok=True)
        save_mask(trees.blocks(number, 16, 24, values)).save(folder / f"{number}.png")
    return root


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(noise(0, 16, 16).tobytes())
    return image


@pytest.mark.parametrize(
    "variant",
    [
        {"pattern": "{split}/{kind}"},
        {"save_mask": with_palette},
        {"save_mask": lambda mask: Image.fromarray(mask).convert("RGB")},
        {"save_mask": lambda mask: Image.fromarray(mask.astype(np.uint16))},
    ],
)
def test_layouts_and_mask_modes_give_the_same_labels(tmp_path, variant):
    clean, other = (
        load_data("segmentation", format="folder", path=write_pairs(tmp_path / name, **settings), void=9)
        for name, settings in {"clean": {}, "other": variant}.items()
    )
    assert clean.classes == other.classes == ["0", "1", "2"]
    assert all(np.array_equal(clean.splits[split].pixels, other.splits[split].pixels) for split in clean.splits)


def test_black_and_white_masks_need_no_void(tmp_path):
    write_pairs(tmp_path, values=(0, 255))
    with pytest.raises(InputError, match=r"set data\.void to null"):
        load_data("segmentation", format="folder", path=tmp_path)
    assert load_data("segmentation", format="folder", path=tmp_path, void=None).classes == ["0", "255"]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.full((16, 24), 7, np.uint8), "3.png holds the value 7"),
        (np.zeros((8, 24), np.uint8), "3.png is 8 by 24 pixels, but its image is 16 by 24"),
        (noise(0, 16, 24), r"are colour images.*\n.*3\.png"),
        (None, r"the mask of 3\.png\) does not exist"),
    ],
)
def test_bad_masks_are_named(tmp_path, mask, message):
    path = write_pairs(tmp_path) / "masks/train/3.png"
    path.unlink() if mask is None else save_image(path, mask)
    with pytest.raises(InputError, match=message):
        load_data("segmentation", format="folder", path=tmp_path, void=9, classes=["a", "b", "c"])


@pytest.fixture
def ade(tmp_path):
    data = {"format": "ade20k", "path": trees.ade20k(tmp_path), "size": 32, "fit_within": [80, 40]}
    return {"task": "segmentation", "data": data, "model": {"neck_width": 8, "head_width": 8}, "train": {"epochs": 1}}


@pytest.mark.parametrize(("head_pass", "rows"), [("joint", [6]), ("separate", [1, 5])])
def test_the_head_sees_the_probe_with_the_batch_or_before_it(tmp_path, ade, head_pass, rows):
    run = start_run(tmp_path / "run", ade, regularizers={"zero_input": {"head_pass": head_pass}})
    seen = {"backbone": [], "head": []}
    for name, sizes in seen.items():
        part = getattr(run.task.model, name)
        part.register_forward_hook(lambda _, inputs, outputs, sizes=sizes: sizes.append(outputs))
    run.task.step(next(run.task.batches(0, None)), run.stack, run.updaters)
    assert [len(maps[0]) for maps in seen["backbone"]] == [6]
    assert [len(logits) for logits in seen["head"]] == rows


def test_separate_passes_shift_batch_norm_at_any_alpha():
    norm, stack = torch.nn.BatchNorm2d(1), Stack([ZeroInput(alpha=0, head_pass="separate")])
    probed = stack.probe(Batch(torch.ones(4, 1, 2, 2), None, None, 0))
    for rows in probed.head_passes() * 300:
        norm(probed.inputs[rows])
    assert norm.running_mean.item() == pytest.approx(10 / 19, abs=1e-5)


def test_the_loss_divides_by_labelled_pixels_or_by_all(tmp_path, ade):
    losses = {}
    for divisor in ("labelled_pixels", "all_pixels"):
        run = start_run(tmp_path / divisor, ade, train={"loss_divisor": divisor})
        batch = next(run.task.batches(0, None))
        losses[divisor] = run.task.step(batch, run.stack, run.updaters)["task_loss"].item()
    assert losses["all_pixels"] / losses["labelled_pixels"] == pytest.approx(
        (batch.targets != VOID).float().mean().item()
    )


def test_the_export_predicts_what_was_scored_at_each_images_size(tmp_path, ade):
    result = finish(start_run(tmp_path / "run", ade, train={"epochs": 20, "optimizer": "adamw", "lr": 0.03}))
    root = ade["data"]["path"]
    predicted = load_model(tmp_path / "run").predict(sorted(root.glob("images/validation/*")))
    truth = [np.array(Image.open(path)).astype(int) - 1 for path in sorted(root.glob("annotations/validation/*"))]
    assert [each.shape for each in predicted] == [(32, 48), (40, 48)]
    predicted, truth = (np.concatenate(each, axis=None) for each in (predicted, truth))
    assert (
        0
        < result.test["miou"]
        == pytest.approx(jaccard_score(truth[truth >= 0], predicted[truth >= 0], average="macro"))
    )


def test_a_separate_pass_over_a_single_position_is_refused(ade):
    with pytest.raises(InputError, match="larger than one position"):
        plan_of(ade, model={"name": "test_resnet"}, arms={"a": {"zero_input": {"head_pass": "separate"}}})
