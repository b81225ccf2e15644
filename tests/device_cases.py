"""Small runs of every task and method, for the tests that train on another device than the CPU."""

import math

import numpy as np

from tests.helpers import merged, noise, small_run
from trainables.predict import load_model
from trainables.testing import CLASSIFICATION, GENERATION

# Augmentations and optional losses, since each puts tensors of its own on the device.
EXTRAS = {
    "classification": {"augment": {"shift": 1, "flip": True, "erase": 0.5}, "ema": 0.9, "select": "best"},
    "multilabel": {"augment": {"resized_crop": 0.5, "flip": True}, "optimizer": "adamw"},
    "segmentation": {"augment": {"scale": [0.5, 2], "flip": True, "jitter": True}},
    "reid": {"augment": {"enlarge": 0.5, "flip": True, "erase": 0.5}, "triplet_weight": 1, "cal_start": 0},
    "generation": {"augment": {"flip": True}, "average_start": 1},
}
# The other methods are for classification.
TASK_OF_METHOD = {
    **dict.fromkeys(("importance_weight", "oracle_weight", "reference_only", "conditional", "fair_tl"), "generation"),
    **dict.fromkeys(("asymmetric", "distribution_balanced"), "multilabel"),
    **dict.fromkeys(("dice", "lovasz", "hard_pixels"), "segmentation"),
}


def task_runs(folder):
    """By task, a run of two epochs. Its data is written to `folder`."""
    runs = {task: small_run(task, folder) for task in ("multilabel", "segmentation", "reid")}
    runs["multilabel"]["data"]["size"] = 16
    runs |= {"classification": CLASSIFICATION, "generation": GENERATION}
    return {task: merged(run, {"train": EXTRAS[task]}) for task, run in runs.items()}


def method_run(runs, method, teacher):
    """A run that `method` serves, and its settings there. `teacher` is the folder of a finished classification run."""
    run = runs[TASK_OF_METHOD.get(method, "classification")]
    if method == "group_thresholds":
        run = merged(run, {"data": {"classes": ["3", "8"]}})
    settings = {
        "hard_pixels": {"threshold": 0.001},
        "group_thresholds": {"at_most": 0},
        "distil": {"teacher": str(teacher)},
    }
    return run, settings.get(method, {})


def require_scores(result):
    assert result.outcome == "complete"
    for scores in (result.validation, result.test):
        defined = [score for score in scores.values() if score is not None]
        assert defined and all(map(math.isfinite, defined)), scores


def answers(folder, device):
    """What the saved model makes of fixed inputs on `device`, as an array."""
    predictor = load_model(folder, device)
    assert {tensor.device.type for tensor in predictor.model.state_dict().values()} == {device}
    images = [noise(seed, 40, 32) for seed in range(4)]
    match predictor.card["task"]:
        case "classification" | "multilabel":
            return predictor.probabilities(images).numpy()
        case "segmentation":
            return np.stack(predictor.predict(images))
        case "reid":
            return np.vstack([predictor.embed(images).numpy(), predictor.embed_tracklet(images).numpy()])
        case "generation":
            return predictor.sample(4)


def require_same_answers(folder, device, tolerance):
    """On `device` and on the CPU."""
    there, here = answers(folder, device), answers(folder, "cpu")
    task = load_model(folder).card["task"]
    if task == "segmentation":
        # Rounding decides the pixels at which two classes nearly tie.
        assert (there != here).mean() <= 5 * tolerance
    else:
        most = math.ceil(255 * tolerance) if task == "generation" else tolerance
        np.testing.assert_allclose(there.astype(float), here.astype(float), rtol=0, atol=most, equal_nan=False)
