"""The command line. Each command imports what it needs, so that help is instant."""

import atexit
import gc
import os
import shlex
import signal
import sys
import time
import traceback
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from study.commands import cli_models
from study.commands.options import Overrides, local
from study.no_telemetry import isolate
from trainables.errors import InputError, NonFiniteError
from trainables.storage.location import locate

if TYPE_CHECKING:
    from study.spec.plan import Plan

app = typer.Typer(
    help="Find out whether a fairness method helps your vision model, and with which settings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A study file, or the name of a preset.")]
Study = Annotated[str, typer.Argument(metavar="DIR", help="The study's folder, or its s3:// address.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The study's folder, or an s3:// address.")]
RecordUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="PostgreSQL for Optuna's view, or 'local'. The study remembers it.")
]
MlflowUrl = Annotated[str | None, typer.Option(metavar="URL", help="An MLflow server, or 'local'. Also remembered.")]
Dashboard = Annotated[
    str | None, typer.Option(metavar="URL", help="Ray's dashboard. By default the one that the study was submitted to.")
]


def _say(text: str, **options: bool) -> None:
    from study.console import plain

    typer.echo(plain(text), **options)  # type: ignore[arg-type]


def _checked_plan(
    file: Path,
    overrides: list[str] | None,
    data_defaults: dict[str, Any],
    on_this_machine: bool = True,
    fetch_weights: bool = True,
) -> "Plan":
    from study.spec.design import checked_file
    from study.spec.plan import make_plan
    from study.spec.resources import allocate, this_machine
    from trainables.models.acceleration import choose_hardware
    from trainables.training.hardware import Hardware, usable_cpus

    study_file = checked_file(file, overrides or ())
    study_file = study_file.model_copy(update={"data": data_defaults | study_file.data})
    allocation = allocate(study_file.resources, [this_machine()]) if on_this_machine else None
    if not on_this_machine:
        # Ray's launcher sets OMP_NUM_THREADS=1, and the checks decode on PyTorch's number of threads.
        Hardware("cpu", "float32", usable_cpus()).activate()
    plan = make_plan(study_file, fetch_weights)
    if allocation:
        # Refuses a precision that this machine lacks, before anything is written.
        choose_hardware(plan.base_config.train, allocation.cpus, allocation.gpus > 0)
    return plan


@app.command()
def init(
    path: Annotated[str, typer.Argument(help="A folder of data, a table of images, or a Parquet file.")],
    to: Annotated[str, typer.Option(metavar="FILE", help="The study file to write.")] = "study.yaml",
    overrides: Overrides = None,
) -> None:
    """Look at your data, say what it is, and write a study file for it."""
    from study.commands.init.command import init_study
    from study.console import make_console

    init_study(local(path, "PATH"), local(to, "--to"), overrides or (), make_console())


@app.command()
def check(
    file: File,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the data's counts and notes, as JSON.")] = False,
    timed: Annotated[bool, typer.Option("--time", help="Estimate the study's time here, from a few steps.")] = False,
) -> None:
    """Validate a study file and its data, and print the plan. Starts nothing."""
    if as_json and timed:
        raise InputError("--time: the estimate is not part of --json. Give one of them.")
    from study.commands.display import data_as_json, show_data, show_plan
    from study.console import make_console

    import_seconds = time.process_time()
    # A plug-in may print.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        plan = _checked_plan(file, overrides, {}, fetch_weights=timed)
    if as_json:
        typer.echo(data_as_json(plan))
    else:
        show_data(console := make_console(), plan, each_class=True)
        show_plan(console, plan)
    if timed:
        from study.commands.estimate import estimate, show_estimate

        show_estimate(console, plan, estimate(plan, import_seconds))


@app.command()
def run(
    file: File,
    out: Out,
    overrides: Overrides = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to join. By default, Ray starts here.")] = None,
    record: RecordUrl = None,
    mlflow: MlflowUrl = None,
) -> None:
    """Run a study. The same command resumes it, and a larger search.trials extends it."""
    isolate(local=address is None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if address is None:
        from study.execution.local_ray import start_local_ray

        start_local_ray()
    from study.record.journal import data_defaults_of_study
    from study.record.servers import chosen_servers

    place, servers = locate(out), chosen_servers(record, mlflow)
    plan = _checked_plan(file, overrides, data_defaults_of_study(place), on_this_machine=address is None)
    from study.commands.run import run_study

    try:
        run_study(plan, place, address, servers)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes the study.", err=True)
        raise


@app.command()
def submit(
    file: File,
    out: Out,
    address: Dashboard = None,
    overrides: Overrides = None,
    record: RecordUrl = None,
    mlflow: MlflowUrl = None,
    follow: Annotated[bool, typer.Option("--follow", help="Show the job's output until it ends.")] = False,
) -> None:
    """Run a study on a Ray cluster, as a job. Submitting it again resumes it."""
    from study.execution.job_package import STUDY_FILE, pack
    from study.execution.jobs import StudyJobs, server_arguments
    from study.spec.design import make_design
    from study.spec.study_file import load_study_file

    place, servers = locate(out), server_arguments(record, mlflow)
    jobs, study_file = StudyJobs(place, address), load_study_file(file, overrides or ())
    make_design(study_file)
    job = jobs.submit(partial(pack, study_file), ["run", STUDY_FILE, f"--out={place}", "--address=auto", *servers])
    _say(f"Submitted {job}. Follow it with `fairtrial status`, `logs` or `stop`, and {shlex.quote(str(place))}.")
    if follow:
        logs(out, address, follow)


@app.command()
def status(study: Study, address: Dashboard = None) -> None:
    """Show how far a study has come, and the state of its job if it was submitted."""
    from study.commands.status import show_status
    from study.console import make_console

    show_status(make_console(), locate(study), address)


@app.command()
def logs(
    study: Study,
    address: Dashboard = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends, and fail if it did.")] = False,
) -> None:
    """Show the output of a submitted study."""
    from study.execution.jobs import StudyJobs

    ending = StudyJobs(locate(study), address).show_logs(partial(_say, nl=False), follow)
    if follow and ending != "SUCCEEDED":
        raise InputError(f"The job is {ending.value}.")


@app.command()
def stop(study: Study, address: Dashboard = None) -> None:
    """Stop a submitted study. Submitting it again resumes it."""
    from study.execution.jobs import StudyJobs

    _say(f"The job is {StudyJobs(locate(study), address).stop().value}.")


@app.command()
def train(
    file: File,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    overrides: Overrides = None,
    arm: Annotated[str | None, typer.Option(help="By default the file's only arm, or else the baseline.")] = None,
) -> None:
    """Train once, without Ray, and write metrics.json and the model."""
    from study.commands.train import data_defaults_of_run, train_once
    from study.console import make_console

    folder = local(out, "--out")
    train_once(_checked_plan(file, overrides, data_defaults_of_run(folder)), folder, arm, make_console())


@app.command()
def export(
    study: Study,
    to: Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write to.")],
    arm: Annotated[str | None, typer.Option(help="By default the winner.")] = None,
) -> None:
    """Write the best config, its model and a table of all trials."""
    from study.outputs.export import export_study
    from study.record.folder import StudyFolder

    exported = export_study(StudyFolder.existing(locate(study)), local(to, "--to"), arm)
    _say(f"Exported {exported} to {to}. `fairtrial train` on its best.yaml trains it again.")


@app.command()
def ui(study: Study, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Browse a study's trials in MLflow, on this machine only."""
    from study.commands.ui import serve
    from study.record.folder import StudyFolder

    serve(StudyFolder.existing(locate(study)), port)


@app.command()
def report(
    studies: Annotated[list[str], typer.Argument(metavar="DIR...", help="Of studies, exports or comparisons.")],
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="A page (.html), a table (.tex, .md, .csv) or a figure (.pdf).")
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(help="A column for the table, in place of the usual ones.")
    ] = None,
) -> None:
    """Write a study's report, also while it runs, or put several studies in one table and one figure."""
    from study.commands.report import report as write

    _say(write([*map(locate, studies)], local(to, "--to") if to else None, metric or ()))


app.command()(cli_models.predict)
app.command()(cli_models.evaluate)
app.command()(cli_models.compare)
app.command()(cli_models.audit)


@app.command("list")
def list_built_in() -> None:
    """Show the built-in tasks, methods, models and presets, with settings and default ranges."""
    from study.commands.catalogue import show_catalogue
    from study.console import make_console

    show_catalogue(make_console())


@app.command()
def schema() -> None:
    """Print the JSON Schema of study files, for an editor."""
    import json

    from study.spec.schema import study_schema

    typer.echo(json.dumps(study_schema(), indent=2))


def main() -> None:
    # Importing the libraries makes millions of objects that live on. Searching them for garbage costs seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    isolate(local=False)
    try:
        app()
    except (InputError, NonFiniteError, OSError) as error:
        _say(f"Error: {error}", err=True)
        sys.exit(1)
    except Exception:
        # With a status of its own, by which `study.api` tells a bug from wrong input.
        traceback.print_exc()
        sys.exit(os.EX_SOFTWARE)
