"""The command line. Each command imports what it needs, so that help is instant."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from study.isolation import isolate
from trainables.errors import InputError, NonFiniteError

if TYPE_CHECKING:
    from study.plan import Plan

app = typer.Typer(
    help="Find out whether a fairness method helps your vision model, and with which settings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A study file, or the name of a preset.")]
Study = Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as train.epochs=5.")
]


def _checked_plan(
    file: Path, overrides: list[str] | None, on_this_machine: bool = True, fetch_weights: bool = True
) -> "Plan":
    from study.plan import make_plan
    from study.resources import allocate, this_machine
    from study.study_file import load_study_file
    from trainables.hardware import choose_hardware

    study_file = load_study_file(file, overrides or ())
    allocation = allocate(study_file.resources, [this_machine()]) if on_this_machine else None
    plan = make_plan(study_file, fetch_weights)
    if allocation:
        choose_hardware(plan.base_config.train, allocation.cpus, allocation.gpus > 0)
    return plan


@app.command()
def check(file: File, overrides: Overrides = None) -> None:
    """Validate a study file and its data, and print the plan. Starts nothing, and downloads no weights."""
    from study.plan_display import show_data, show_plan
    from study.terminal import make_console

    plan, console = _checked_plan(file, overrides, fetch_weights=False), make_console()
    show_data(console, plan, each_class=True)
    show_plan(console, plan)


@app.command()
def run(
    file: File,
    out: Out,
    overrides: Overrides = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to join. By default, Ray starts here.")] = None,
) -> None:
    """Run a study. The same command resumes it, and a larger search.trials extends it."""
    isolate(local=address is None)
    plan = _checked_plan(file, overrides, on_this_machine=address is None)
    from study.driver import run_study

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_study(plan, out, address)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes the study.", err=True)
        raise


@app.command()
def train(
    file: File,
    out: Out,
    overrides: Overrides = None,
    arm: Annotated[str | None, typer.Option(help="By default the file's only arm, or else the baseline.")] = None,
) -> None:
    """Train once, without Ray, and write metrics.json and the model."""
    from study.single_run import train_once
    from study.terminal import make_console

    train_once(_checked_plan(file, overrides), out.expanduser(), arm, make_console())


@app.command()
def export(
    study: Study,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write to.")],
    arm: Annotated[str | None, typer.Option(help="By default the winner.")] = None,
) -> None:
    """Write the best config, its model and a table of all trials."""
    from study.export import export_study
    from study.folders import StudyFolder
    from study.terminal import plain

    exported = export_study(StudyFolder.existing(study), to.expanduser(), arm)
    typer.echo(plain(f"Exported {exported} to {to}. `fairtrial train` on its best.yaml repeats the run."))


@app.command()
def ui(study: Study, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Browse a study's trials in MLflow, on this machine only."""
    from study.folders import StudyFolder
    from study.ui import serve

    serve(StudyFolder.existing(study), port)


@app.command()
def report(study: Study) -> None:
    """Write a study's report.html and verdict tables. It works while the study runs, too."""
    from study.folders import StudyFolder
    from study.record import Record
    from study.report.evidence import Evidence
    from study.report.page import write_report

    folder = StudyFolder.existing(study)
    record = Record(folder)
    if not record.trials:
        raise InputError(f"The study in {folder.path} has not started a trial yet.")
    write_report(Evidence(folder, record))
    typer.echo(f"Wrote {folder.report}.")


@app.command()
def audit(
    model: Annotated[str, typer.Argument(help="An export's or a run's folder, a timm name, or file.py:factory.")],
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A study file, whose data to compare with.")] = None,
    overrides: Overrides = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The figure: audit.png, or another PNG, SVG or PDF.")
    ] = None,
    weights: Annotated[str | None, typer.Option(metavar="FILE", help="By default timm's pretrained weights.")] = None,
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help="The class names, one on each line.")] = None,
    size: Annotated[int | None, typer.Option(min=1, help="The side of the input, in pixels.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the model's constructor.")] = None,
) -> None:
    """Show which classes a model favours when its input is blank."""
    from study.audit.command import audit as run_audit
    from study.audit.subject import OutsideModel
    from study.terminal import make_console
    from study.yaml_io import parse_yaml

    options = {key: parse_yaml(value, "--option") for key, _, value in (each.partition("=") for each in option or ())}
    run_audit(OutsideModel(model, weights, classes, size, options), data, overrides or (), to, make_console())


@app.command("list")
def list_built_in() -> None:
    """Show the built-in tasks, methods, models and presets, with settings and default ranges."""
    from study.catalogue import show_catalogue
    from study.terminal import make_console

    show_catalogue(make_console())


def main() -> None:
    isolate(local=False)
    try:
        app()
    except (InputError, NonFiniteError) as error:
        from study.terminal import plain

        typer.echo(plain(f"Error: {error}"), err=True)
        sys.exit(1)
