"""What a study's models answer to blank inputs."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from study.outputs.blank_answers import CAVEAT, blank_answers
from study.outputs.blank_figures import draw_by_frequency, draw_likeliest_classes
from study.outputs.plotting import WIDTH
from study.outputs.report.evidence import Evidence
from study.outputs.tables.formats import Row, Table
from trainables.predict import load_model

NOTE = (
    "One model of each arm. The figures show the zero input. The distance is the share of probability that would "
    "have to move for a flat answer."
)


def blank_section(evidence: Evidence, names: dict[str, str]) -> dict[str, Any] | None:
    runs = {names[arm]: run for arm in evidence.featured if (run := evidence.run_of(arm)) and run.weights.exists()}
    models = {name: load_model(run.path, code=evidence.folder.use_stored_code()) for name, run in runs.items()}
    answers = {
        name: blank_answers(model)
        for name, model in models.items()
        if model.takes_images and "train_counts" in model.card
    }
    if not answers:
        return None
    model, zero = models[next(iter(answers))], {name: by_input["zero"] for name, by_input in answers.items()}
    figures = [Figure(figsize=(WIDTH, 3.2))]
    draw_by_frequency(figures[0].subplots(), zero, model.classes, np.array(model.card["train_counts"]))
    if maps := {name: answer.maps for name, answer in zero.items() if answer.maps is not None}:
        figures.append(Figure(figsize=(7, 3)))
        draw_likeliest_classes(figures[1], maps, model.classes)
    rows = []
    for name, by_input in answers.items():
        rows.append(Row([name]))
        for kind, answer in by_input.items():
            [top] = answer.favourites(1)
            favoured = f"{model.classes[top]} ({answer.probabilities[top]:.3f})"
            rows.append(Row([kind, favoured, f"{answer.distance_from_uniform:.3f}"]))
    table = Table(["input", "favoured class", "distance from uniform"], rows, caption=NOTE)
    return {"caveat": CAVEAT, "table": table, "figures": figures}
