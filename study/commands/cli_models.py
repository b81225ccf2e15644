"""The command line for models and runs that exist already. Each command imports what it needs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from study.commands.options import Overrides, local
from trainables.errors import InputError

if TYPE_CHECKING:
    from study.commands.named_model import NamedModel
    from study.commands.study_data import StudyData

MODELS = "An export's or a run's folder, a timm or hub name, or file.py:factory"

Model = Annotated[str, typer.Argument(help=f"{MODELS}.")]
Weights = Annotated[str | None, typer.Option(metavar="FILE", help="By default the model's published weights.")]
Classes = Annotated[Path | None, typer.Option(metavar="FILE", help="The model's classes in order, one on each line.")]
Size = Annotated[int | None, typer.Option(min=1, max=8192, help="The side of the input, in pixels.")]
Input = Annotated[
    list[str] | None, typer.Option("--input", metavar="KEY=VALUE", help="mean, std, crop_share, fit, bicubic or bits.")
]
Options = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the model's constructor.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default a GPU, if there is one.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")]
Data = Annotated[Path | None, typer.Option(metavar="FILE", help="A study file, which names the data.")]
Everything = Annotated[bool, typer.Option("--all", help="Score every image of the data, and not its test split.")]
Subset = Annotated[bool, typer.Option("--subset", help="The data has only some of the model's classes.")]
Task = Annotated[str | None, typer.Option(help="classification or multilabel, where that is not plain.")]
Unit = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The table's units, such as patients. Or pattern=REGEX, folder=N or none."),
]
Positive = Annotated[str | None, typer.Option(metavar="CLASS", help="The class that sensitivity refers to.")]
Specificity = Annotated[float | None, typer.Option(help="For sensitivity_at_specificity. By default 0.9.")]
Groups = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="The table's groups. It may be repeated.")]


def predict(
    model: Model,
    to: Annotated[str, typer.Option(metavar="FILE", help="A .csv or .parquet file. For masks or samples, a folder.")],
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...", help="Images, folders or Parquet.")] = None,
    gallery: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="In re-identification, the images to look among.")
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, max=10**6, help="How many images a generator draws.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For a generator.")] = 0,
    weights: Weights = None,
    classes: Classes = None,
    size: Size = None,
    preparing: Input = None,
    option: Options = None,
    task: Task = None,
    device: Device = None,
) -> None:
    """Run a model over images, and write its answers."""
    from study.commands.named_model import chosen_device
    from study.commands.predict import Request
    from study.commands.predict import predict as run
    from study.console import describe_point, make_console, say

    named = _named(model, weights, classes, size, preparing, option)
    named.require_description()
    predictor, console = named.load(chosen_device(device), task=task), make_console()
    if not named.folder:
        say(console, f"Input: {describe_point(predictor.preprocessing.model_dump())}")
    run(predictor, Request(paths or (), local(to, "--to"), gallery or (), count, seed), console)


def evaluate(
    model: Annotated[str, typer.Argument(help=f"{MODELS}. Or a table of predictions.")],
    out: Out,
    data: Data = None,
    overrides: Overrides = None,
    everything: Everything = False,
    subset: Subset = False,
    weights: Weights = None,
    classes: Classes = None,
    size: Size = None,
    preparing: Input = None,
    option: Options = None,
    device: Device = None,
    task: Task = None,
    unit: Unit = None,
    group: Groups = None,
    positive: Positive = None,
    specificity: Specificity = None,
) -> None:
    """Score a model or its predictions, overall and by class and group, and write a one-page audit."""
    from study.commands.evaluate import evaluate_named
    from study.commands.named_model import chosen_device
    from study.console import make_console
    from trainables.data.predicted.reader import TableOptions

    evaluate_named(
        _named(model, weights, classes, size, preparing, option),
        _data(data, overrides, everything),
        TableOptions(task, unit, group or (), subset, positive, specificity),
        chosen_device(device),
        local(out, "--out"),
        make_console(),
    )


def compare(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE...", help="Predictions, by arm, seed and item.")],
    out: Out,
    metric: Annotated[str | None, typer.Option(help="Decides the verdicts. By default the task's main one.")] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Runs of one seed share their start and batches.")] = False,
    margin: Annotated[float | None, typer.Option(help="The largest difference that does not matter.")] = None,
    pair: Annotated[list[str] | None, typer.Option(metavar="ARM,ARM", help="A further comparison.")] = None,
    unit: Unit = None,
    group: Groups = None,
    positive: Positive = None,
    specificity: Specificity = None,
    task: Task = None,
    data: Data = None,
    overrides: Overrides = None,
    everything: Everything = False,
    subset: Subset = False,
    name: Annotated[str | None, typer.Option(help="For the report. By default the table's.")] = None,
) -> None:
    """Give verdicts, tables and a report for runs that were made elsewhere."""
    import csv

    from study.commands.compare import compare_tables, write_comparison
    from study.commands.display import show_verdicts
    from study.console import make_console, say
    from study.findings.outside_runs import Comparing
    from trainables.data.predicted.reader import TableOptions

    folder, console = local(out, "--out"), make_console()
    asked = Comparing(metric, margin, paired, list(csv.reader(pair or (), skipinitialspace=True)))
    options = TableOptions(task, unit, group or (), subset, positive, specificity)
    results, notes = compare_tables(tables, _data(data, overrides, everything), options, asked, name)
    write_comparison(results, folder)
    for note in notes:
        say(console, note)
    show_verdicts(console, results)
    say(console, f"Wrote {folder / 'report.html'}, with summary.json and the tables beside it.")


def audit(
    model: Model,
    data: Data = None,
    overrides: Overrides = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The figure: audit.png, or another PNG, SVG or PDF.")
    ] = None,
    weights: Weights = None,
    classes: Classes = None,
    size: Size = None,
    preparing: Input = None,
    option: Options = None,
) -> None:
    """Show which classes a model favours when its input is blank."""
    from study.commands.audit import audit as run
    from study.console import make_console

    run(_named(model, weights, classes, size, preparing, option), _data(data, overrides), to, make_console())


def _named(
    model: str,
    weights: str | None,
    classes: Path | None,
    size: int | None,
    preparing: list[str] | None,
    options: list[str] | None,
) -> "NamedModel":
    from study.commands import model_input
    from study.commands.named_model import NamedModel
    from study.spec.yaml_io import parse_yaml
    from trainables.validation import validate

    def parsed(written: list[str] | None, option: str) -> dict[str, object]:
        return {key: parse_yaml(value, option) for key, _, value in (each.partition("=") for each in written or ())}

    given = validate(model_input.Input, ({"size": size} if size else {}) | parsed(preparing, "--input"), "--input")
    return NamedModel(model, weights, classes, given, parsed(options, "--option"))


def _data(file: Path | None, overrides: list[str] | None, everything: bool = False) -> "StudyData | None":
    from study.commands.study_data import StudyData

    if file is None and (overrides or everything):
        raise InputError("--data: --set and --all are for a study file, so name one.")
    return StudyData(file, overrides or (), everything) if file else None
