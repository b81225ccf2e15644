import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import noise, png, save_image, start_run
from trainables.data.augment import Augment, crop_and_flip, draw, shift_and_flip
from trainables.data.decoding import PhotoDecoder
from trainables.data.images import ImageList, ImageRef
from trainables.data.sampling import shuffled_batches
from trainables.data.store import CachedImages, StreamedImages, open_store
from trainables.errors import InputError
from trainables.testing import finish, same_weights

GREY = noise(0, 6, 10)[..., 0]


def rotated():
    image = Image.fromarray(np.rot90(GREY))
    image.getexif()[0x0112] = 6
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("rotated.png", rotated()),
    ],
)
def test_every_mode_decodes_to_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name, exif=image.getexif())
    decoded = PhotoDecoder(3, (6, 10))(ImageRef.file(tmp_path / name))
    assert np.array_equal(decoded, np.dstack([GREY] * 3))


@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1", png(noise(0))[:200]])
def test_a_corrupt_image_is_named(tmp_path, content):
    (tmp_path / "broken.png").write_bytes(content)
    with pytest.raises(InputError, match=r"broken\.png"):
        open_store(ImageList.of_files([tmp_path / "broken.png"]), PhotoDecoder(3, (8, 8)))


def test_a_changed_image_is_not_served_from_the_cache(tmp_path):
    for seed in (1, 2):
        store = open_store(ImageList.of_files([save_image(tmp_path / "a.bmp", noise(seed))]), PhotoDecoder(3, (12, 12)))
        assert np.array_equal(store.read(torch.tensor([0]))[0], noise(seed))


@pytest.mark.parametrize("augment", [{"shift": 2}, {"resized_crop": 0.3, "flip": True}])
def test_streaming_gives_the_same_run_as_the_cache(tmp_path, monkeypatch, augment):
    for number in range(24):
        save_image(tmp_path / "data" / "ab"[number % 2] / f"{number}.png", noise(number, 10 + number, 30 - number))
    base = {"task": "classification", "data": {"format": "folder", "path": tmp_path / "data"}}
    for kind, gigabytes in {StreamedImages: "0", CachedImages: "1"}.items():
        monkeypatch.setenv("FAIRTRIAL_CACHE_GB", gigabytes)
        monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))
        run = start_run(tmp_path / gigabytes, base, train={"epochs": 2, "batch_size": 4, "augment": augment})
        finish(run)
        assert isinstance(run.task.feed.store("train"), kind)
    assert same_weights(tmp_path / "0", tmp_path / "1")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.booleans()), min_size=1, max_size=5))
def test_the_batched_crop_equals_slicing_each_image(draws):
    images = np.stack([noise(row, 8, 11) for row in range(len(draws))])
    drawn = torch.tensor(draws)
    cropped = crop_and_flip(torch.from_numpy(images), drawn[:, :2], drawn[:, 2].bool(), (5, 7))
    for image, result, (top, left, flipped) in zip(images, cropped, draws, strict=True):
        assert np.array_equal(result, image[top : top + 5, left : left + 7][:, :: -1 if flipped else 1])


def test_flips_alone_mirror_some_images_and_leave_the_rest():
    images = torch.from_numpy(np.stack([noise(seed) for seed in range(16)]))
    flips = Augment(flip=True)
    pairs = list(zip(shift_and_flip(images, flips, draw(16, flips, torch.Generator())), images, strict=True))
    mirrored, same = sum(new.equal(old.flip(1)) for new, old in pairs), sum(new.equal(old) for new, old in pairs)
    assert mirrored + same == 16
    assert min(mirrored, same) > 0


def test_batches_follow_sampling_weights_or_else_repeat_no_row():
    assert len(torch.cat(shuffled_batches(100, 32, 3, 0, 0, None)).unique()) == 96
    drawn = torch.cat(shuffled_batches(3, 3, 1000, 0, 0, torch.tensor([0.0, 1, 3])))
    assert (drawn.bincount() / 3000).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.03)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_of_an_unknown_scale_are_refused(tmp_path, dtype):
    with pytest.raises(InputError, match="32-bit pixels"):
        PhotoDecoder(1, (6, 10))(ImageRef.file(save_image(tmp_path / "a.tif", GREY.astype(dtype))))
