"""Decoding at reduced size."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import noise, start_run
from trainables.data.decoding import PhotoDecoder
from trainables.data.images import ImageRef
from trainables.predict import load_model
from trainables.testing import finish


def photo(path, seed=0, size=(403, 301), mode="RGB", orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(seed, 5, 7)).resize(size).convert(mode).save(path, exif=exif, quality=95)
    return path


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(
    ("mode", "decoder"),
    [
        ("RGB", PhotoDecoder(3, (32, 48), "crop", 0.875)),
        ("RGB", PhotoDecoder(1, (48, 48), "cover", bicubic=True)),
        ("CMYK", PhotoDecoder(3, (128, 32), "stretch")),
        ("L", PhotoDecoder(3, (320, 320))),
    ],
)
def test_it_shows_the_same_picture_as_full_decoding(tmp_path, mode, decoder, orientation):
    ref = ImageRef.file(photo(tmp_path / "a.jpg", mode=mode, orientation=orientation))
    full, reduced = decoder(ref), replace(decoder, reduced=True)(ref)
    assert reduced.shape == full.shape
    assert np.abs(reduced.astype(int) - full).mean() < 3


def test_it_keeps_all_the_detail_that_a_turned_image_is_scaled_to(tmp_path):
    stripes = Image.fromarray(np.tile(np.repeat(np.uint8([0, 255]), 4), (512, 64)))
    stripes.getexif()[0x0112] = 6
    stripes.save(tmp_path / "a.jpg", exif=stripes.getexif(), quality=100)
    pixels = PhotoDecoder(1, (256, 32), "stretch", reduced=True)(ImageRef.file(tmp_path / "a.jpg"))
    assert pixels.std() > 100


@pytest.mark.parametrize("side", [36, 60, 120, 200])
def test_a_decoded_jpeg_looks_like_its_file_and_the_same_in_any_form(tmp_path, side):
    detailed = Image.fromarray(noise(0, 75, 100)).convert("L").resize((403, 301))
    detailed.save(tmp_path / "a.jpg", quality=95)
    decoded = Image.open(tmp_path / "a.jpg").convert("RGB")
    decoded.save(tmp_path / "a.png")
    sources = (tmp_path / "a.jpg", decoded, np.asarray(decoded), tmp_path / "a.png")
    file, first, *others = (PhotoDecoder(3, (side, side), reduced=True)(ImageRef(each, "a")) for each in sources)
    assert all(np.array_equal(first, other) for other in others)
    assert np.abs(first.astype(int) - file).mean() < 1


def test_small_images_keep_their_pixels(tmp_path):
    ref = ImageRef.file(photo(tmp_path / "small.jpg", size=(256, 256)))
    assert np.array_equal(PhotoDecoder(3, (16, 16), reduced=True)(ref), PhotoDecoder(3, (16, 16))(ref))


@pytest.mark.parametrize("reduced", [True, False])
def test_an_export_sees_files_and_opened_images_as_they_were_scored(tmp_path, reduced):
    for number in range(24):
        photo(tmp_path / "data" / "ab"[number % 2] / f"{number}.jpg", number)
    data = {"format": "folder", "path": tmp_path / "data", "size": 16} | (
        {} if reduced else {"reduced_decoding": False}
    )
    run = start_run(tmp_path / "run", {"task": "classification", "data": data, "train": {"epochs": 1}})
    finish(run)
    files = [ref.source for ref in run.task.data.splits["test"].images.refs]
    [scored] = run.task.feed.plain("test", [torch.arange(len(files))])
    predictor = load_model(tmp_path / "run")
    opened = [Image.open(io.BytesIO(file.read_bytes())) for file in files]
    assert predictor.inputs(files).equal(scored)
    assert predictor.inputs(opened).equal(scored)
    # The caller's images are still whole, and once loaded they are plain pixels.
    assert predictor.inputs([np.asarray(image) for image in opened]).equal(scored) != reduced
    assert predictor.inputs(opened).equal(scored) != reduced
    # A card of format 1 has no such key either.
    assert ("reduced" in predictor.card["preprocessing"]) == reduced
