"""Tiny generated data sets in the public sets' layouts."""

import pickle
from itertools import product

import numpy as np

from tests.helpers import noise, save_image


def voc_xml(objects):
    listed = "".join(
        f"<object><name>{name}</name><difficult>{int(difficult)}</difficult><part><name>hand</name></part></object>"
        for name, difficult in objects
    )
    return f"<annotation>{listed}</annotation>"


def voc(path):
    root = path / "VOCdevkit/VOC2007"
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for number in range(24):
        save_image(root / f"JPEGImages/{number:06}.jpg", noise(number, 40 + number, 60 - number))
        objects = [(["bird", "cat", "dog"][number % 3], False), ("cat", number % 2 == 0)][: 1 + (number % 4 < 2)]
        (root / f"Annotations/{number:06}.xml").write_text(voc_xml(objects))
    for name, numbers in {
        "train": range(12),
        "val": range(12, 18),
        "trainval": range(18),
        "test": range(18, 24),
    }.items():
        (root / f"ImageSets/Main/{name}.txt").write_text("".join(f"{number:06}\r\n" for number in numbers))
    return root


def cifar100(path):
    root = path / "cifar-100-python"
    root.mkdir(parents=True)
    for name, count in {"train": 50_000, "test": 100}.items():
        pixels = np.random.default_rng(count).integers(0, 256, (count, 3072), dtype=np.uint8)
        (root / name).write_bytes(pickle.dumps({"data": pixels, "fine_labels": [row % 100 for row in range(count)]}))
    (root / "meta").write_bytes(pickle.dumps({"fine_label_names": [f"class {number}" for number in range(100)]}))


def blocks(seed, height, width, values):
    return (
        np.random.default_rng(seed).choice(values, (height // 8, width // 8)).astype(np.uint8).repeat(8, 0).repeat(8, 1)
    )


def ade20k(path):
    root = path / "ADEChallengeData2016"
    for number, split in enumerate(["training"] * 6 + ["validation"] * 2):
        height, width = 32 + 8 * (number % 3), 48
        save_image(root / f"images/{split}/ADE_{number}.jpg", noise(number, height, width))
        save_image(root / f"annotations/{split}/ADE_{number}.png", blocks(number, height, width, [0, 1, 2, 150]))
    return root


def _people(root, patterns, cameras):
    """`patterns` gives each part's file name and identities. Clothes change at the last camera."""
    for seed, (pattern, identities) in enumerate(patterns):
        for number, (person, camera, shot) in enumerate(product(identities, cameras, range(2))):
            name = pattern.format(
                person=person, camera=camera, clothes=1 + (camera == cameras[-1]), shot=shot, n=number
            )
            save_image(root / name, noise(1000 * seed + number, 16, 8))
    return root


TRAINING, TESTING = range(1, 7), range(7, 10)


def _three_folders(root, folders, name, cameras):
    return _people(
        root, [(f"{folder}/{name}", TESTING if part else TRAINING) for part, folder in enumerate(folders)], cameras
    )


def prcc(path):
    patterns = [("train/{person:03}/{camera}_cropped_rgb{shot:03}.jpg", TRAINING)]
    return _people(
        path / "prcc/rgb", [*patterns, ("test/{camera}/{person:03}/cropped_rgb{shot:03}.jpg", TESTING)], "ABC"
    )


def vc_clothes(path):
    name = "{person:04}-{camera:02}-{clothes:02}-{shot:02}.jpg"
    return _three_folders(path / "VC-Clothes", ("train", "query", "gallery"), name, (1, 2, 3, 4))


def ltcc(path):
    return _three_folders(
        path / "LTCC_ReID", ("train", "query", "test"), "{person:03}_{clothes}_c{camera}_{n:06}.png", (1, 5, 12)
    )


def celeb_reid(path):
    return _three_folders(path / "Celeb-reID", ("train", "query", "gallery"), "{person}_{n}_0.jpg", (1, 2))


def market1501(path):
    folders = ("bounding_box_train", "query", "bounding_box_test")
    root = _three_folders(path / "Market-1501-v15.09.15", folders, "{person:04}_c{camera}s1_{n:06}_00.jpg", (1, 2))
    for seed, name in enumerate(["-1_c1s1_000401_03.jpg", "0000_c1s1_000151_01.jpg.jpg"]):
        save_image(root / "bounding_box_test" / name, noise(9000 + seed, 16, 8))
    (root / "query/Thumbs.db").write_text("no image")
    return root


def ccvid(path):
    root, seeds = path / "CCVID", iter(range(10_000))
    for part, identities, takes in [
        ("train", TRAINING, (1, 2, 3)),
        ("query", TESTING, (1,)),
        ("gallery", TESTING, (2, 3)),
    ]:
        lines = []
        for person, take in product(identities, takes):
            folder = f"session{take}/{person:03}_{take % 2 + 1:02}"
            lines.append(f"{folder}\t{person:03}\tu{1 + (take == 3)}_l1_s1_c0_a0\n")
            for frame in range([5, 11, 35][take - 1]):
                save_image(root / folder / f"{frame + 1:05}.jpg", noise(next(seeds), 16, 8))
        (root / f"{part}.txt").write_text("".join(lines))
    return root


def celeba(path, count=440):
    root = path / "celeba"
    attributes, partition = [str(count), "Black_Hair Blond_Hair Male "], []
    for number in range(count):
        save_image(root / f"img_align_celeba/{number + 1:06}.jpg", noise(number, 22, 18))
        attributes.append(f"{number + 1:06}.jpg " + " ".join(" 1" if number >> bit & 1 else "-1" for bit in (1, 2, 0)))
        partition.append(f"{number + 1:06}.jpg {(number >= count - 32) + (number >= count - 16)}")
    (root / "list_attr_celeba.txt").write_bytes("\r\n".join(attributes).encode())
    (root / "list_eval_partition.txt").write_text("\n".join(partition))
    return root


BY_FORMAT = {
    tree.__name__: tree
    for tree in (voc, cifar100, ade20k, prcc, vc_clothes, ltcc, celeb_reid, market1501, ccvid, celeba)
}


def write_classes(folder, classes, each=10, seed=0):
    for label, name in enumerate(classes):
        for number in range(each):
            save_image(folder / name / f"{number}.png", noise((seed, label, number)))
    return folder
