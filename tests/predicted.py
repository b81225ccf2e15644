"""Made-up tables of predictions, and `evaluate` in this process."""

import io

import numpy as np
import pandas
from scipy.special import softmax

from study.commands.evaluate import evaluate_named
from study.commands.named_model import NamedModel
from study.commands.study_data import StudyData
from study.console import make_console
from trainables.data.predicted.reader import TableOptions
from trainables.storage.files import read_json

CLASSES = ["cat", "dog", "eel"]


def made_up(seed=0, items=120, arms=(("baseline", 5, 1.0), ("mine", 5, 2.0)), classes=CLASSES):
    """Each arm has a name, a number of seeds and a skill."""
    random, runs = np.random.default_rng(seed), []
    labels, shared = np.arange(items) % len(classes), random.normal(size=(items, len(classes)))
    for arm, seeds, skill in arms:
        for number in range(seeds):
            p = softmax(np.eye(len(classes))[labels] * skill + shared + random.normal(0, 0.5, shared.shape), 1)
            columns = {"arm": arm, "seed": number, "item": np.arange(items), "label": np.array(classes)[labels]}
            columns |= {"predicted": np.array(classes)[p.argmax(1)], "group": np.arange(items) // 3 % 2}
            runs.append(pandas.DataFrame(columns | {f"p.{name}": p[:, place] for place, name in enumerate(classes)}))
    return pandas.concat(runs, ignore_index=True)


def evaluated(model, study, out, *overrides, everything=False, **options):
    model = model if isinstance(model, NamedModel) else NamedModel(str(model))
    data = study and StudyData(study, overrides, everything)
    evaluate_named(model, data, TableOptions(**options), "cpu", out, make_console(io.StringIO()))
    return (
        read_json(out / "metrics.json"),
        read_json(out / "audit.json"),
        pandas.read_parquet(out / "predictions.parquet"),
    )
