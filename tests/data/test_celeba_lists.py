"""CelebA's attribute lists, as people have them."""

import pytest

from tests import trees
from tests.helpers import load_data
from trainables.errors import InputError

LISTS = {
    "announces more rows": lambda lines: ["202599", *lines[1:]],
    "csv export": lambda lines: [",".join(line.split()) for line in ["filename " + lines[1], *lines[2:]]],
    "csv with a mark and an index": lambda lines: [
        ",".join(f"{'Column1' if row < 0 else row} {line}".split()).replace("Column1", "\ufeffColumn1")
        for row, line in enumerate(["img_name " + lines[1], *lines[2:]], start=-1)
    ],
}


@pytest.mark.parametrize("form", LISTS)
def test_celeba_lists_as_people_have_them(tmp_path, form):
    path = trees.celeba(tmp_path) / "list_attr_celeba.txt"
    settings = {"format": "celeba", "path": tmp_path, "bias": {"celeba": "multi", "reference": 1}}
    clean = load_data("generation", **settings)
    path.write_text("\n".join(LISTS[form](path.read_text().splitlines())), encoding="utf-8")
    assert load_data("generation", **settings).fingerprint() == clean.fingerprint()
    assert clean.attributes.classes[1:3] == ["not Black_Hair, Male", "Black_Hair, not Male"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SubjectID Oval_Face Male\nS001 1 -1\n", "is not CelebA's attribute list"),
        ("Column1,img_name,gender\n0,0.jpg,-1\n", "has no 'Male'. Choose from: gender"),
        ("2\nMale Young\n000001.jpg 1 1\n000002.jpg 1", "line 4: expected 3 cells"),
        ("1\nMale\n999999.jpg 1\n", "gives 1 images no partition"),
    ],
)
def test_lists_that_only_look_like_celebas_are_refused(tmp_path, text, message):
    (trees.celeba(tmp_path) / "list_attr_celeba.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        load_data("generation", format="celeba", path=tmp_path, bias={"celeba": 0.9})
