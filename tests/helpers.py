"""Small studies and data sets, and ways to run them."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sklearn.datasets import load_digits

from study.spec.plan import make_plan
from study.spec.study_file import StudyFile
from study.spec.yaml_io import dump_yaml
from tests.conftest import PLAIN_ENVIRONMENT
from trainables import tasks
from trainables.data.items import Groups
from trainables.metrics.estimate import Blocks
from trainables.metrics.predictions import Predictions
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.tasks import parse_config
from trainables.training.hardware import Hardware

ROOT = Path(__file__).parent.parent
FAIRTRIAL = str(Path(sys.executable).with_name("fairtrial"))
CPU = Hardware("cpu", "float32", 1)
DIGITS = {
    "task": "classification",
    "data": {"format": "digits", "long_tail": {"ratio": 10, "head": 40}},
    "train": {"epochs": 2, "batch_size": 32},
}


def merged(base, changes):
    """`base` with `changes` laid over it, section by section."""
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def plan_of(base=DIGITS, **changes):
    return make_plan(StudyFile(**merged({"name": "test", **base}, changes)))


def write_study(path, base=DIGITS, **changes):
    path.write_text(dump_yaml(merged(base, changes)), encoding="utf-8")
    return path


def load_data(task, **settings):
    return tasks.load_data(parse_config({"task": task, "data": settings}))


def start_run(folder, base=DIGITS, hardware=CPU, **changes):
    config = parse_config(merged(base, changes))
    return Run(config, tasks.load_data(config), hardware, RunFolder(folder), folder / "fits")


def small_run(task, folder):
    """Of a task that needs files, which are written to `folder`."""
    # The trees are made with this module.
    from tests import trees

    tree, more = {
        "multilabel": (trees.voc, {}),
        "segmentation": (trees.ade20k, {"size": 32}),
        "reid": (trees.ltcc, {}),
    }[task]
    model = {"neck_width": 8, "head_width": 8} if task == "segmentation" else {}
    data = {"format": tree.__name__, "path": tree(folder / task), **more}
    return {
        "task": task,
        "data": data,
        "model": model,
        "train": {"epochs": 2, "batch_size": 8 if task == "reid" else 4},
    }


def fairtrial(*arguments, cwd=None, succeeds=True, prefix=(), environment=None):
    done = subprocess.run(
        [*prefix, FAIRTRIAL, *map(str, arguments)],
        cwd=cwd,
        env=PLAIN_ENVIRONMENT | (environment or {}),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def noise(seed, height=12, width=12):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "png")
    return encoded.getvalue()


def write_parquet(path, images, labels, columns=("image", "label"), metadata=None, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{"bytes": png(image), "path": None} for image in images]
    pq.write_table(pa.table({columns[0]: cells, columns[1]: list(labels), **more}, metadata=metadata), path)


def write_digits(folder, scramble_test=False):
    """600 digits as three Parquet files. Returns the test images and labels."""
    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    write_parquet(folder / "train.parquet", images[:200], labels[:200])
    write_parquet(folder / "validation.parquet", images[200:400], labels[200:400])
    test = np.random.default_rng(0).permutation(labels[400:600]) if scramble_test else labels[400:600]
    write_parquet(folder / "test.parquet", images[400:600], test)
    return images[400:600], test


def classified(labels, probabilities, train_counts=None, units=None, **groups):
    """What a classifier with these probabilities stores. A group of "" is unknown."""
    classes = np.arange(probabilities.shape[1]).astype(str)
    columns = {"item": np.arange(len(labels)), "label": classes[labels], "predicted": classes[probabilities.argmax(1)]}
    columns |= {} if units is None else {"unit": units}
    about = {"train_counts": [50] * len(classes) if train_counts is None else train_counts}
    if groups:
        found = Groups.of({"test": {name: np.asarray(cells).astype(str) for name, cells in groups.items()}})
        group_columns, about_groups = found.for_predictions("test")
        columns, about = columns | group_columns, about | about_groups
    return Predictions(columns, classes.tolist(), {"p": probabilities}, about)


def scored(task, predictions):
    """Every metric's value, and every breakdown's scores by name."""
    found = task.estimates(predictions, Blocks.none(len(predictions)), task.metrics.keys() | task.breakdowns.keys())
    return {name: each.by_name() if each.names else each.value for name, each in found.items()}
