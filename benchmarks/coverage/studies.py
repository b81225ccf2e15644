"""The models whose predictions are stored, and the comparisons between them. A stopped benchmark resumes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import rankdata

from benchmarks.coverage import populations
from benchmarks.coverage.simulation import Comparison, coverage, population_estimates
from trainables.metrics.predictions import Predictions
from trainables.run.loop import Run
from trainables.storage.files import read_json_if_present, write_json
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config, task_named
from trainables.tasks.classification import Classification
from trainables.training.hardware import Hardware

SEEDS = 16
HARDWARE = Hardware("cpu", "float32", 1)
# Images in a test set, and images of each unit.
SIZES = [(200, 1), (1000, 1), (200, populations.VIEWS), (1000, populations.VIEWS)]
# With groups. Seven equal ones have about 70, 140 and 570 images each, or 140 units.
SIZES_WITH_GROUPS = [(500, 1), (1000, 1), (4000, 1), (4000, populations.VIEWS)]
OVER_GROUPS = (
    *("worst_group_accuracy", "worst_group_auroc"),
    *("demographic_parity_gap", "equalised_odds_gap", "sensitivity_gap", "auroc_gap"),
)

Runs = dict[str, list[Predictions]]


def garments(out: Path, fashion: Path) -> tuple[str, Runs, list[Comparison]]:
    data = _prepared(out, lambda: populations.garments(out / "data", fashion))
    run = {"task": "classification", "data": data, "train": {"epochs": 5}}
    runs = _train(out, run, {"baseline": {}, "logit adjustment": {"logit_adjust": {}}})
    log_shares = np.log(runs["baseline"][0].about["train_counts"])
    runs["post-hoc, mild"] = [_shifted(each, -0.5 * log_shares) for each in runs["baseline"]]
    runs["post-hoc, strong"] = _as_accurate_as(runs["post-hoc, mild"], runs["baseline"], -log_shares, (1.1, 3))
    pairs = [("logit adjustment", "baseline"), ("post-hoc, strong", "post-hoc, mild")]
    return (
        run["task"],
        runs,
        [(*pair, metric) for metric in ("balanced_accuracy", "worst_class_accuracy") for pair in pairs],
    )


def rare_garments(out: Path, fashion: Path) -> tuple[str, Runs, list[Comparison]]:
    """The same models on a long-tailed test set, whose rarest class is 1 image in 100."""
    task, runs, comparisons = garments(out.with_name("garments"), fashion)
    labels = runs["baseline"][0].class_numbers("label")
    rows = np.flatnonzero(
        np.random.default_rng(0).random(len(labels) // populations.VIEWS).repeat(populations.VIEWS) < 0.68**labels
    )
    return task, {arm: [run.take(rows) for run in seeds] for arm, seeds in runs.items()}, comparisons[:2]


def faces(out: Path, fairface: Path) -> tuple[str, Runs, list[Comparison]]:
    data = _prepared(out, lambda: populations.faces(out / "data", fairface))
    run = {"task": "classification", "data": data, "train": {"epochs": 3, "batch_size": 64, "lr": 0.02}}
    runs = _train(out, run, {"baseline": {}, "group DRO": {"group_dro": {"step_size": 0.1}}})
    # With as many men as women of each race, groups that have the same scores are tied on every metric.
    first = runs["baseline"][0].take(np.arange(0, len(runs["baseline"][0]), populations.VIEWS))
    units = []
    for race in np.unique(first.columns["race"]):
        by_label = [np.flatnonzero((first.columns["race"] == race) & (first.columns["label"] == each)) for each in "01"]
        units += [rows[: min(map(len, by_label))] for rows in by_label]
    rows = (np.concatenate(units)[:, None] * populations.VIEWS + np.arange(populations.VIEWS)).ravel()
    runs = {arm: [run.take(rows) for run in seeds] for arm, seeds in runs.items()}
    runs["threshold up"] = [_shifted(each, np.array([0.5, 0])) for each in runs["baseline"]]
    runs["threshold down"] = _as_accurate_as(runs["threshold up"], runs["baseline"], np.array([0, 1]), (0.1, 2))
    pair, thresholds = ("group DRO", "baseline"), ("threshold down", "threshold up")
    comparisons = [(*pair, metric) for metric in ("auroc", "sensitivity_at_specificity", "calibration_error", "brier")]
    comparisons += [(*thresholds, metric) for metric in ("worst_group_accuracy", "equalised_odds_gap", "brier")]
    return run["task"], *_with_ties(runs, "group DRO", comparisons, OVER_GROUPS)


def lesions(out: Path, ham: Path) -> tuple[str, Runs, list[Comparison]]:
    """The method for minima and gaps was fixed before it was first run on this population."""
    data = _prepared(out, lambda: populations.lesions(out / "data", ham))
    run = {"task": "classification", "data": data, "train": {"epochs": 6, "batch_size": 64, "lr": 0.02}}
    runs = _train(out, run, {"baseline": {}, "logit adjustment": {"logit_adjust": {}}})
    comparisons = [("logit adjustment", "baseline", metric) for metric in ("sensitivity", "sensitivity_at_specificity")]
    by_column = [f"{metric}.{column}" for column in ("sex", "age") for metric in OVER_GROUPS]
    return run["task"], *_with_ties(runs, "logit adjustment", comparisons, by_column)


def tags(out: Path, fashion: Path) -> tuple[str, Runs, list[Comparison]]:
    data = _prepared(out, lambda: populations.collages(out / "data", fashion)[0])
    run = {"task": "multilabel", "data": data, "train": {"epochs": 5, "batch_size": 32, "lr": 0.02}}
    runs = _train(out, run, {"baseline": {}, "focal loss": {"focal": {}}})
    return run["task"], runs, [("focal loss", "baseline", metric) for metric in ("map", "macro_f1", "auroc")]


def masks(out: Path, fashion: Path) -> tuple[str, Runs, list[Comparison]]:
    data = _prepared(out, lambda: populations.collages(out / "data", fashion)[1])
    model, train = {"neck_width": 16, "head_width": 16}, {"epochs": 3, "batch_size": 16}
    run = {"task": "segmentation", "data": data, "model": model, "train": train}
    runs = _train(out, run, {"baseline": {}, "logit adjustment": {"logit_adjust": {"tau": 0.5}}})
    return run["task"], runs, [("logit adjustment", "baseline", metric) for metric in ("miou", "macc")]


def identities(out: Path, fashion: Path) -> tuple[str, Runs, list[Comparison]]:
    data = _prepared(out, lambda: populations.wardrobe(out / "data", fashion))
    run = {"task": "reid", "data": data, "train": {"epochs": 4, "lr": 0.003}, "metric": "rank1"}
    runs = _train(out, run, {"baseline": {}, "zero input": {"zero_input": {"alpha": 1}}})
    return run["task"], runs, [("zero input", "baseline", metric) for metric in ("rank1", "map")]


def report(task: str, runs: Runs, comparisons: list[Comparison], draws: int) -> None:
    """Rows of a Markdown table: for each size, the verdict's misses and its width over the ideal."""
    HARDWARE.activate()
    sizes = SIZES_WITH_GROUPS if runs["baseline"][0].groupings() else SIZES
    by_size = [coverage(task_named(task), runs, comparisons, *size, draws) for size in sizes]
    print("| Metric | Arm / reference | Truth |", *(f"{images} in {images // each} units |" for images, each in sizes))
    for comparison in comparisons:
        (arm, reference, metric), found = comparison, [rates[comparison] for rates in by_size]
        cells = (f"{each.misses:.1%}, {each.width:.2f}" for each in found)
        print(f"| `{metric}` | {arm} / {reference} | {found[1].truth:+.4f} | {' | '.join(cells)} |")
    alone = [each.misses_by_seeds_alone for rates in by_size for each in rates.values()]
    print(f"An interval over seeds alone misses {min(alone):.0%} to {max(alone):.0%} of the time.")


def _with_ties(
    runs: Runs, method: str, comparisons: list[Comparison], metrics: Sequence[str]
) -> tuple[Runs, list[Comparison]]:
    """Adds the easiest and the hardest cases: the baseline's other seeds, and an arm that serves all groups alike."""
    baseline = runs["baseline"]
    runs = runs | {"other seeds": [*baseline[1:], baseline[0]], "tied": [*map(_tied, baseline)]}
    pairs = [(method, "baseline"), ("other seeds", "baseline"), ("tied", "baseline"), (method, "tied")]
    return runs, [*comparisons, *((*pair, metric) for metric in metrics for pair in pairs)]


def _tied(run: Predictions) -> Predictions:
    """Within each class, every group's scores are mapped by their ranks to those of all groups together."""
    logits, labels = np.diff(np.log(run.by_class["p"]))[:, 0], run.class_numbers("label")
    members, tied = [*run.groupings().values()][-1].members, np.zeros(len(run))
    for label, group in {*zip(labels, members, strict=True)}:
        rows = (labels == label) & (members == group)
        tied[rows] = np.quantile(logits[labels == label], (rankdata(logits[rows]) - 0.5) / rows.sum())
    return _shifted(replace(run, by_class={"p": expit(np.stack([-tied, tied], 1))}), np.zeros(2))


def _prepared(out: Path, write: Callable[[], populations.Data]) -> populations.Data:
    if (data := read_json_if_present(out / "data.json")) is None:
        write_json(out / "data.json", data := write())
    return data


def _train(out: Path, run: dict[str, Any], arms: dict[str, Any]) -> Runs:
    data = cache(lambda: load_data(parse_config(run)))

    def predictions(arm: str, seed: int) -> Predictions:
        folder = RunFolder(out / arm / str(seed))
        if not folder.result.exists():
            training = Run(parse_config(run | {"regularizers": arms[arm], "seed": seed}), data(), HARDWARE, folder, out)
            while not training.trained:
                training.train_epoch()
            training.finish(score_test=True)
        return Predictions.from_parquet(folder.predictions.read_bytes())

    return {arm: [predictions(arm, seed) for seed in range(SEEDS)] for arm in arms}


def _shifted(run: Predictions, offsets: np.ndarray) -> Predictions:
    """As if `offsets` were added to the logits, which is what post-hoc adjustment and a moved threshold do."""
    weighted = run.by_class["p"] * np.exp(offsets)
    columns = run.columns | {"predicted": np.array(run.classes)[weighted.argmax(1)]}
    return replace(run, columns=columns, by_class={"p": weighted / weighted.sum(1, keepdims=True)})


def _as_accurate_as(
    rival: list[Predictions], runs: list[Predictions], offsets: np.ndarray, scales: tuple[float, float]
) -> list[Predictions]:
    """`runs`, shifted until their balanced accuracy is the rival's. The two then differ only image by image."""
    metric, originals = "balanced_accuracy", np.arange(0, len(runs[0]), populations.VIEWS)

    def difference(scale: float) -> float:
        arms = {"shifted": [_shifted(run, scale * offsets) for run in runs], "rival": rival}
        found = population_estimates(Classification, arms, {metric}, originals)
        return float(np.subtract(*(np.mean([each[metric].score for each in seeds]) for seeds in found.values())))

    scale = brentq(difference, *scales, xtol=0.005)
    return [_shifted(run, scale * offsets) for run in runs]
