"""Drawing an audit."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import Patch

from study.outputs.blank_answers import Answer
from study.outputs.plotting import COLOURS, GREY, short
from trainables.pictures import as_rgb, class_colours

FAVOURITES = 8
MOST_NAMED_CLASSES = 25
MAPPED_CLASSES = 5


def draw_favourites(axes: Axes, answer: Answer, classes: Sequence[str], title: str) -> None:
    top = answer.favourites(FAVOURITES)
    axes.barh(range(len(top)), answer.probabilities[top], color=COLOURS[0])
    axes.axvline(answer.probabilities.mean(), color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(top)), [short(classes[label]) for label in top])
    axes.set(title=title, xlabel="probability (dashed: flat)", ylim=(len(top) - 0.5, -0.5))


def draw_by_frequency(axes: Axes, answers: Mapping[str, Answer], classes: Sequence[str], counts: np.ndarray) -> None:
    order = np.argsort(-counts, kind="stable")
    shown = [axes.bar(range(len(order)), counts[order] / counts.sum(), color="#d9dde2")]
    lines = [
        axes.plot(answer.shares[order], color=colour, marker="o", markersize=3, linewidth=1.2)[0]
        for answer, colour in zip(answers.values(), COLOURS, strict=False)
    ]
    axes.legend([*shown, *lines], ["share of training", *map(short, answers)])
    label_classes(axes, [classes[label] for label in order])
    axes.set_ylabel("share of probability")


def label_classes(axes: Axes, names: Sequence[str], what: str = "classes", by_frequency: bool = True) -> None:
    if len(names) <= MOST_NAMED_CLASSES:
        slanted = max(map(len, names)) * len(names) > 60
        axes.set_xticks(
            range(len(names)), map(short, names), rotation=35 if slanted else 0, ha="right" if slanted else "center"
        )
    axes.set_xlabel(f"{what}, from the most to the least frequent in training" if by_frequency else what)


def audit_figure(
    answers: Mapping[str, Answer],
    classes: Sequence[str],
    counts: np.ndarray | None,
    real: Mapping[str, tuple[np.ndarray, Answer]],
    priors: np.ndarray | None,
) -> Figure:
    has_maps = answers["zero"].maps is not None
    heights = [2.4]
    if counts is not None:
        heights.append(2.8)
    if real:
        heights.append(2.4)
    if has_maps:
        heights += [2.4, 1.9 if priors is None else 3.6]
    figure = Figure(figsize=(12, sum(heights)))
    bands = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0])
    for axes, (kind, answer) in zip(next(bands).subplots(1, len(answers)), answers.items(), strict=True):
        draw_favourites(axes, answer, classes, f"{kind} input")
    if counts is not None:
        draw_by_frequency(
            next(bands).subplots(), {f"{kind} input": answer for kind, answer in answers.items()}, classes, counts
        )
    if real:
        places = iter(next(bands).subplots(1, 2 * len(real)))
        for split, (pixels, answer) in real.items():
            _show(next(places), as_rgb(pixels), f"a {split} image")
            draw_favourites(next(places), answer, classes, "the answer to it")
    if has_maps:
        maps = {f"{kind} input": answer.maps for kind, answer in answers.items() if answer.maps is not None}
        draw_likeliest_classes(next(bands), maps | ({} if priors is None else {"training masks": priors}), classes)
        _draw_class_maps(next(bands), answers["zero"], priors, classes)
    return figure


def draw_likeliest_classes(band: FigureBase, maps: Mapping[str, np.ndarray], classes: Sequence[str]) -> None:
    """The likeliest class at each position."""
    colours, labels = class_colours(), {title: probabilities.argmax(0) for title, probabilities in maps.items()}
    for axes, (title, likeliest) in zip(band.subplots(1, len(labels), squeeze=False)[0], labels.items(), strict=True):
        _show(axes, colours[likeliest], short(title))
    areas = np.bincount(np.concatenate(list(labels.values()), axis=None))
    largest = [label for label in np.argsort(-areas)[:12] if areas[label]]
    patches = [Patch(color=colours[label] / 255) for label in largest]
    band.legend(patches, [short(classes[label]) for label in largest], loc="outside lower center", ncols=6)


def _draw_class_maps(band: FigureBase, zero: Answer, priors: np.ndarray | None, classes: Sequence[str]) -> None:
    assert zero.maps is not None
    rows = {"zero input": zero.maps} | ({} if priors is None else {"training masks": priors})
    chosen = zero.favourites(MAPPED_CLASSES)
    for places, (source, maps) in zip(band.subplots(len(rows), len(chosen), squeeze=False), rows.items(), strict=True):
        for axes, label in zip(places, chosen, strict=True):
            _show(axes, maps[label], f"{short(classes[label])}\n{source}, up to {maps[label].max():.2f}")


def _show(axes: Axes, image: np.ndarray, title: str) -> None:
    axes.imshow(image, interpolation="nearest", vmin=0 if image.ndim == 2 else None)
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
