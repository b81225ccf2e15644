"""`fairtrial audit`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console

from study.commands.named_model import NamedModel
from study.commands.study_data import StudyData
from study.console import describe_point, make_table, say
from study.outputs.blank_answers import CAVEAT, Answer, answer_to, blank_answers
from study.outputs.blank_figures import audit_figure
from study.outputs.plotting import rendered, styled
from trainables.data.dataset import SplitData
from trainables.data.segmentation.priors import position_priors
from trainables.errors import InputError
from trainables.storage.files import write_files
from trainables.tasks import Predictor

FIGURE_KINDS = ("png", "svg", "pdf")


def audit(model: NamedModel, study: StudyData | None, to: Path | None, console: Console) -> None:
    to = to or _unused(Path("audit.png"))
    if to.suffix[1:] not in FIGURE_KINDS or to.exists():
        raise InputError(f"--to: name a new file that ends in {', '.join(FIGURE_KINDS)}, not {to}.")
    config, data = study.load_with_classes() if study else (None, None)
    predictor = model.load("cpu", data, config)
    if predictor.takes_images and "classes" not in predictor.card:
        raise InputError(f"{model.name} has no classes, so there are none that it could favour.")
    answers, classes = blank_answers(predictor), predictor.classes

    counts = np.array(predictor.card["train_counts"]) if "train_counts" in predictor.card else None
    real, priors = {}, None
    if data:
        real = {name: _real(predictor, data, split) for name, split in {"training": "train", "test": "test"}.items()}
        if data.classes == classes:
            counts, maps = data.counts("train"), answers["zero"].maps
            if maps is not None and data.counted == "pixel":
                priors = position_priors(data.splits["train"], len(classes), (maps.shape[1], maps.shape[2]))
        else:
            say(console, "The data's classes are not the model's, so its class counts are not used.")
    rows = answers | {f"a {split} image": answer for split, (_, answer) in real.items()}
    say(console, f"Input: {describe_point(predictor.preprocessing.model_dump(exclude={'fit'}))}")
    _show_table(console, rows, classes, counts)

    with styled():
        figure = audit_figure(answers, classes, counts, real, priors)
        content, legible = rendered(figure, to.suffix[1:])
        if not legible:
            say(console, "No installed font has all the class names' characters, so the figure is an SVG.")
            to, content = _unused(to.with_suffix(".svg")), rendered(figure, "svg")[0]
    write_files(to.parent, {to.name: content})
    say(console, f"{CAVEAT}\nWrote {to}.")


def _real(predictor: Predictor, data: SplitData[Any], split: str) -> tuple[np.ndarray, Answer]:
    pixels = predictor.preprocessing.decoder(data.splits[split].images.refs[0])
    return pixels, answer_to(predictor, predictor.preprocessing.normalise(torch.from_numpy(pixels)[None]))


def _show_table(console: Console, answers: dict[str, Answer], classes: list[str], counts: np.ndarray | None) -> None:
    table = make_table(
        "input", "favoured classes", "distance from uniform", *([] if counts is None else ["follows frequency"])
    )
    for name, answer in answers.items():
        cells = [
            name,
            ", ".join(f"{classes[label]} {answer.probabilities[label]:.3f}" for label in answer.favourites(3)),
        ]
        cells.append(f"{answer.distance_from_uniform:.3f}")
        if counts is not None:
            cells.append("undefined" if (correlation := answer.follows(counts)) is None else f"{correlation:+.2f}")
        table.add_row(*cells)
    console.print(table)
    say(console, "The distance is the share of probability that would have to move for a flat answer.")
    if counts is not None:
        say(console, "The last column is the rank correlation between the classes' probabilities and training counts.")


def _unused(path: Path) -> Path:
    number, stem = 1, path.stem
    while path.exists():
        number += 1
        path = path.with_stem(f"{stem}-{number}")
    return path
