import math

import numpy as np
import pytest
import torch

from tests import trees
from tests.helpers import load_data, noise, save_image, start_run
from trainables.errors import InputError
from trainables.metrics.estimate import Blocks
from trainables.metrics.multilabel import average_precisions
from trainables.predict import load_model
from trainables.testing import finish


def test_ap_leaves_out_difficult_images_and_does_not_interpolate():
    scores, positive, counted = (
        np.array([row]).T for row in ([0.9, 0.8, 0.7, 0.6, 0.5], [1, 0, 0, 1, 0], [1, 0, 1, 1, 1])
    )
    assert average_precisions(scores, positive > 0, counted > 0, Blocks.none(5))[0] == pytest.approx(
        [0.833333], abs=1e-5
    )
    assert np.isnan(average_precisions(scores, positive > 1, counted > 0, Blocks.none(5))).all()


def test_voc_is_read_from_any_of_its_folders(tmp_path):
    root = trees.voc(tmp_path)
    data, *others = (load_data("multilabel", format="voc", path=path) for path in (tmp_path, root.parent, root))
    assert all(other.fingerprint() == data.fingerprint() for other in others)
    assert data.classes == ["bird", "cat", "dog"]
    train = data.splits["train"]
    # Image 0 has only a difficult cat. Image 4 has a clear one too.
    assert (train.positive[0].tolist(), train.difficult[0].tolist()) == ([True, False, False], [False, True, False])
    assert (train.positive[4].tolist(), train.difficult[4].any()) == ([False, True, False], False)


def test_a_voc_test_list_without_annotations_gives_way_to_val(tmp_path):
    root = trees.voc(tmp_path)
    for number in range(18, 24):
        (root / f"Annotations/{number:06}.xml").unlink()
    test = load_data("multilabel", format="voc", path=root).splits["test"]
    assert [ref.source.stem for ref in test.images.refs] == [f"{number:06}" for number in range(12, 18)]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("Annotations/000003.xml", "<annotation>", "000003.xml cannot be read"),
        ("Annotations/000020.xml", trees.voc_xml([("cow", False)]), "'cow' has no training"),
        ("ImageSets/Main/val.txt", "000001\n", "'000001' is listed 2 times"),
        ("ImageSets/Main/val.txt", "77\n", "77.xml cannot be read"),
        ("../VOC2012/Annotations/a.xml", "", "holds VOC2007 and VOC2012"),
    ],
)
def test_voc_faults_are_named(tmp_path, file, content, message):
    path = trees.voc(tmp_path) / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        load_data("multilabel", format="voc", path=tmp_path)


def test_listed_labels_and_indicator_columns_give_the_same_data(tmp_path):
    listed, marked = ["path,labels"], ["path,a b,c"]
    for number in range(12):
        save_image(tmp_path / f"{number}.png", noise(number))
        listed.append(f"{number}.png," + ["", "a b", "c", '"c, a b"', "", "a b", "c", "a b|c"][number % 8])
        marked.append(f"{number}.png,{number % 2},{number // 2 % 2}")
    loaded = []
    for lines in (listed, marked):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        loaded.append(load_data("multilabel", format="table", path=tmp_path / "table.csv"))
    assert loaded[0].classes == ["a b", "c"]
    assert loaded[0].fingerprint() == loaded[1].fingerprint()


def test_the_loss_is_summed_over_classes_and_the_export_predicts_what_was_scored(tmp_path):
    run = start_run(tmp_path / "run", {"task": "multilabel", "data": {"format": "voc", "path": trees.voc(tmp_path)}})
    logits, targets = torch.tensor([[0, math.log(3), -math.log(3)], [0, 0, 0]]), torch.tensor([[1.0, 1, 0], [0, 1, 0]])
    assert run.task.reduce(run.task.criterion(logits, targets)).item() == pytest.approx(1.673976, abs=1e-5)
    result, test = finish(run), run.task.data.splits["test"]
    scores = load_model(tmp_path / "run").probabilities(ref.source for ref in test.images.refs).numpy()
    assert average_precisions(scores, test.positive, ~test.difficult, Blocks.none(len(scores))).mean() == pytest.approx(
        result.test["map"]
    )
