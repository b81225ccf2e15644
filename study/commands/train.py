"""`fairtrial train`: one run in this process, with no Ray, Optuna or MLflow."""

from pathlib import Path

from rich.console import Console

from study.commands.plan_display import show_data
from study.console import describe_point, make_table, say
from study.record.folder import claim, exclusive
from study.spec.arms import Arm, flatten
from study.spec.changes import changed_inputs, changed_settings
from study.spec.plan import Plan
from study.spec.resources import allocate, this_machine
from study.spec.study_file import BASELINE
from trainables import plugins
from trainables.config import RunConfig
from trainables.errors import InputError, suggestion
from trainables.models.acceleration import choose_hardware
from trainables.run.loop import Run
from trainables.storage.files import read_json, write_files, write_json
from trainables.storage.run_folder import Result, RunFolder
from trainables.training.hardware import Hardware


def train_once(plan: Plan, out: Path, arm_name: str | None, console: Console) -> Result:
    arm = _chosen_arm(plan, arm_name, console)
    config = arm.config({})
    for path in arm.space.varying:
        say(console, f"{'.'.join(path)} is a range, so it takes its default: {arm.value_in(config, path)}.")
    machine = this_machine()
    use_gpu = allocate(plan.file.resources, [machine]).gpus > 0
    hardware = choose_hardware(config, plan.steps, plan.file.resources.cpus or machine.cpus, use_gpu)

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
        _require_same_run(started, folder, plan, config, hardware)
        write_files(out, code)
        show_data(console, plan, each_class=False)
        say(console, f"Training {arm.name} with {describe_point(vars(hardware))}.")
        result = folder.read_result() or _train(Run(config, plan.data, hardware, folder, fits), console)
    table = make_table(f"epoch {result.epoch}", "validation", "test")
    for metric in result.validation:
        scores = (result.validation[metric], result.test[metric])
        table.add_row(metric, *("undefined" if score is None else f"{score:.4f}" for score in scores))
    console.print(table)
    for group, accuracy in result.details["test"].get("group_accuracy", {}).items():
        say(console, f"Test accuracy in the group {group}: {'undefined' if accuracy is None else f'{accuracy:.4f}'}")
    for name, own in {**result.diagnostics, "test": result.details["test"]}.items():
        if numbers := {key: value for key, value in own.items() if isinstance(value, float)}:
            say(console, f"{name}: {describe_point(numbers)}")
    say(console, f"Wrote {folder.result}. One run on one seed is no verdict: `fairtrial run` gives one.")
    return result


def _chosen_arm(plan: Plan, name: str | None, console: Console) -> Arm:
    if name is None:
        listed = list(plan.file.arms)
        name = listed[0] if len(listed) == 1 else BASELINE
        if len(listed) > 1:
            say(console, f"Training the baseline. --arm picks one of: {', '.join(listed)}.")
    if name not in plan.arms:
        raise InputError(f"--arm: there is no arm '{name}'. {suggestion(name, plan.arms)}")
    return plan.arms[name]


def _require_same_run(started: Path, folder: RunFolder, plan: Plan, config: RunConfig, hardware: Hardware) -> None:
    settings = flatten(config.identity()) | {"methods": list(config.regularizers)} | vars(hardware)
    now = {"settings": settings, "contents": plan.contents, "code": plan.code_digests}
    if any(path.exists() for path in (*folder.checkpoints, folder.result)):
        before = read_json(started)
        if changes := changed_inputs(before, now) + changed_settings(before["settings"], settings):
            raise InputError(f"{folder.path} holds a different run: {'; '.join(changes)}. Give a new --out folder.")
    write_json(started, now)


def _train(run: Run, console: Console) -> Result:
    while not run.trained:
        epoch = run.train_epoch()
        values = epoch.train | {f"validation {run.config.metric}": run.score_of(epoch)}
        say(
            console, f"epoch {epoch.number}/{run.config.train.epochs} ({epoch.seconds:.1f} s): {describe_point(values)}"
        )
    return run.finish(score_test=True)
