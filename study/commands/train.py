"""`fairtrial train`: one run in this process, with no Ray, Optuna or MLflow."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rich.console import Console

from study.commands.display import show_data
from study.console import describe_point, make_table, say
from study.findings.caveats import small_caveats
from study.record.folder import claim, claimed, exclusive, raise_format
from study.spec.arms import Arm
from study.spec.changes import changed_config, changed_inputs
from study.spec.inputs import Inputs
from study.spec.plan import Plan
from study.spec.resources import allocate, this_machine
from study.spec.study_file import BASELINE
from trainables import plugins
from trainables.config import RunConfig
from trainables.errors import InputError, suggestion
from trainables.metrics import distinct_metrics
from trainables.run.faults import DeviceError
from trainables.run.followers import followed
from trainables.run.loop import Run
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import read_json, write_files, write_json
from trainables.storage.migration import FORMAT, migrate_run
from trainables.storage.run_folder import Result, RunFolder
from trainables.tasks import Task
from trainables.training.hardware import Hardware, gpu_error


class RunStart(BaseModel):
    """What `run.json` holds, so that the same command resumes the run and another is refused."""

    config: ResolvedConfig
    hardware: Hardware
    inputs: Inputs
    # What a migration has to tell the user.
    notices: list[str]
    # As in a study's notes.
    data_defaults: dict[str, Any] = {}


def data_defaults_of_run(out: Path) -> dict[str, Any]:
    start = _read_start(out / "run.json", RunFolder(out)) if claimed(out, "run") else None
    return start.data_defaults if start else {}


def train_once(plan: Plan, out: Path, arm_name: str | None, console: Console) -> Result:
    arm = _chosen_arm(plan, arm_name, console)
    config, machine = arm.config({}), this_machine()
    use_gpu = allocate(plan.file.resources, [machine]).gpus > 0
    folder, started, fits = RunFolder(out), out / "run.json", out / "fits"
    # A plug-in model needs its code beside it. Code that already lies there stays as it is.
    code = {
        name: content for name, content in plan.code.items() if plugins.used_files()[name] != (out / name).resolve()
    }
    claim(
        out,
        "run",
        [started, fits, *(out / name for name in code), *folder.outputs],
    )
    with exclusive(out):
        earlier = _read_start(started, folder)
        workers = plan.file.resources.team_size
        cpus = plan.file.resources.cpus or machine.cpus // workers
        hardware = plan.hardware(earlier.hardware if earlier else None, cpus, use_gpu)
        if use_gpu and (error := gpu_error()):
            raise InputError(f"resources.gpus: {DeviceError.of(error)}. To train on CPUs, set it to 0.")
        if earlier:
            _require_same_run(earlier, plan, config, out)
        resolved, notices = ResolvedConfig.of(config, hardware), earlier.notices if earlier else []
        start = RunStart(
            config=resolved,
            hardware=hardware,
            inputs=plan.inputs,
            notices=notices,
            data_defaults=earlier.data_defaults if earlier else {},
        )
        raise_format(out, "run")
        write_json(started, {"format": FORMAT, **start.model_dump(mode="json")})
        for notice in notices:
            say(console, notice, "yellow")
        for name in map(".".join, arm.space.varying):
            say(console, f"{name} is a range, so it takes its default: {resolved.flat().get(name)}.")
        write_files(out, code)
        show_data(console, plan, each_class=False)
        shown = vars(hardware) | ({"workers": workers} if workers > 1 else {})
        say(console, f"Training {arm.name} with {describe_point(shown)}.")
        if not (result := folder.read_result()):
            located = resolved.located_by(plan.file.data, plan.file.section("model", arm.name))
            with followed(workers, located, hardware, out, fits):
                result = _train(Run(config, plan.data, hardware, folder, fits, by_time=True), console)
    _show_result(console, result, plan.task)
    say(console, f"Wrote {folder.result}. One run on one seed is no verdict: `fairtrial run` gives one.")
    return result


def _show_result(console: Console, result: Result, task: type[Task]) -> None:
    def shown(score: float | None) -> str:
        return "undefined" if score is None else f"{score:.4f}"

    table = make_table(f"epoch {result.epoch}", "validation", "test")
    for metric in distinct_metrics(result.validation):
        table.add_row(metric, shown(result.validation[metric]), shown(result.test.get(metric)))
    console.print(table)
    for key, breakdown in task.breakdowns.items():
        if breakdown.by_group and breakdown.shows_harm:
            for group, score in result.details["test"].get(key, {}).items():
                say(console, f"Test {breakdown.label} in the group {group}: {shown(score)}")
    for sentence in small_caveats({}, result.details["test"].get("small_cells", {})):
        say(console, sentence)
    for doubt in dict.fromkeys(result.doubts.values()):
        say(console, f"Take care: {doubt}.", "yellow")
    for name, values in {**result.diagnostics, "test": result.details["test"]}.items():
        if numbers := {key: value for key, value in values.items() if isinstance(value, float)}:
            say(console, f"{name}: {describe_point(numbers)}")


def _chosen_arm(plan: Plan, name: str | None, console: Console) -> Arm:
    if name is None:
        listed = list(plan.file.arms)
        name = listed[0] if len(listed) == 1 else BASELINE
        if len(listed) > 1:
            say(console, f"Training the baseline. --arm picks one of: {', '.join(listed)}.")
    if name not in plan.arms:
        raise InputError(f"--arm: there is no arm '{name}'. {suggestion(name, plan.arms)}")
    return plan.arms[name]


def _read_start(started: Path, folder: RunFolder) -> RunStart | None:
    """None unless the folder holds some training."""
    if not any(path.exists() for path in (*folder.checkpoints, folder.result)):
        return None
    return RunStart(**migrate_run(read_json(started), started))


def _require_same_run(earlier: RunStart, plan: Plan, config: RunConfig, out: Path) -> None:
    changes = changed_inputs(earlier.inputs, plan.inputs)
    if changes := changes or changed_config(earlier.config, config, earlier.hardware, "methods"):
        raise InputError(f"{out} holds a different run: {'; '.join(changes)}. Give a new --out folder.")


def _train(run: Run, console: Console) -> Result:
    while not run.trained:
        epoch = run.train_epoch()
        values = epoch.train | ({f"validation {run.config.metric}": run.score_of(epoch)} if epoch.validation else {})
        say(
            console, f"epoch {epoch.number}/{run.config.train.epochs} ({epoch.seconds:.1f} s): {describe_point(values)}"
        )
    return run.finish(score_test=True)
