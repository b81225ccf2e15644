"""What fairtrial 0.1.0 stored. tests/fixtures/README.md says how each folder was made."""

import itertools
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas
import pytest

from study import api
from study.commands.report import report
from study.commands.run import TRIES_AGAIN
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.spec.study_file import load_study_file
from tests import trees
from tests.helpers import CPU, ROOT, fairtrial, png
from tests.outcomes import assert_all_trials_once, summary_of, trial_runs
from tests.predicted import evaluated
from tests.processes import served
from tests.studies.in_process import Study
from trainables.predict import load_model
from trainables.regularizers import REGULARIZERS
from trainables.run.resolved import ResolvedConfig
from trainables.storage import format_1_defaults
from trainables.storage.files import digest, read_json
from trainables.storage.location import files_under
from trainables.storage.migration import NATIVE_KERNELS_NOTICE, migrate_study_file, migrate_trial
from trainables.tasks import TASKS, load_data, parse_config
from trainables.testing import CLASSIFICATION, GENERATION


@pytest.fixture
def old(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


@pytest.fixture(scope="module")
def held_out():
    data = {"format": "digits", "classes": [0, 1, 2], "long_tail": {"ratio": 5, "head": 40}}
    split = load_data(parse_config({"task": "classification", "data": data})).splits["test"]
    return [ref.source for ref in split.images.refs], split.labels.astype(str)


def accuracy_of(folder, held_out):
    images, labels = held_out
    return (labels == load_model(folder).predict(images)).mean()


def assert_close(found, recorded):
    """The fixtures were trained on another CPU, so an image or two may fall the other way."""
    assert found["accuracy"] == pytest.approx(recorded["accuracy"], abs=0.02)
    assert found["blank_top_probability"] == pytest.approx(recorded["blank_top_probability"], rel=0.02)


@pytest.mark.parametrize(("name", "arm", "trials"), [("finished", "humble", 19), ("native", "zut", 7)])
def test_a_finished_study_opens_whole_and_stays_as_it_is(old, tmp_path, held_out, name, arm, trials):
    before, recorded, results = files_under(old / name), summary_of(old / name), api.load(old / name)
    assert results.summary == recorded | {"format": 2, "covers": "seeds", "margin": None}
    assert list(results.verdicts.verdict[1:]) == [each["verdict"] for each in recorded["comparisons"]]
    assert "The study has finished" in fairtrial("status", old / name).stdout

    results.export(tmp_path / "export", arm)
    assert accuracy_of(tmp_path / "export", held_out) == recorded["arms"][arm]["test"]["accuracy"][0]
    table, released = (
        pandas.read_parquet(each / "trials.parquet") for each in (tmp_path / "export", old / f"{name}-export")
    )
    assert len(table) == trials
    searched = [column for column in released if column != "config"]
    pandas.testing.assert_frame_equal(table[searched], released[searched], check_dtype=False)
    assert (NATIVE_KERNELS_NOTICE in (tmp_path / "export/best.yaml").read_text()) == (name == "native")
    assert files_under(old / name) == before

    fairtrial("report", old / name)
    assert f"{recorded['arms'][arm]['difference']['mean']:+.4f}" in (old / name / "report.html").read_text()
    assert all("cover seeds only" in (old / name / file).read_text() for file in ("report.html", "verdicts.tex"))


def test_running_a_finished_study_again_keeps_its_figures_until_a_margin_starts_a_new_round(old):
    def resumed(*overrides):
        file = load_study_file(old / "finished.yaml", ["format_version=1", *overrides])
        return Study(old / "finished", file.model_dump()).run()

    recorded, study = summary_of(old / "finished"), resumed()
    assert (study.trained, study.summary["covers"]) == ([], "seeds")
    assert study.summary["comparisons"] == recorded["comparisons"]
    summary = resumed("confirm.margin=0.01").summary
    assert [each["covers"] for each in (*summary["earlier_rounds"], summary)] == ["seeds", "seeds and items"]


@pytest.mark.parametrize(("name", "arm"), [("finished", "humble"), ("native", "zut")])
def test_an_export_predicts_and_its_best_yaml_trains(old, tmp_path, held_out, name, arm):
    recorded = read_json(old / f"{name}-export/model.json")["origin"]["test"]
    assert accuracy_of(old / f"{name}-export", held_out) == recorded["accuracy"]
    done = fairtrial("train", old / f"{name}-export/best.yaml", "--out", tmp_path / "again")
    assert (NATIVE_KERNELS_NOTICE in done.stderr) == (name == "native")
    assert_close(read_json(tmp_path / "again/metrics.json")["test"], recorded)
    metrics, audit, _ = evaluated(old / f"{name}-export", old / f"{name}.yaml", tmp_path / "scored")
    assert metrics["test"] == pytest.approx(metrics["test"] | recorded)
    assert "trained on is unknown" in audit["caveats"][0]
    report([old / f"{name}-export", old / name], tmp_path / "table.md", ())
    assert (tmp_path / "table.md").read_text().count("cover seeds only") == 2


@pytest.mark.slow
def test_an_interrupted_study_resumes(old):
    out = old / "interrupted"
    assert "has not finished" in fairtrial("report", out).stdout + (out / "report.html").read_text()
    histories = {path: read_json(path) for path in out.glob("trials/*/history.json")}
    refusal = fairtrial("run", old / "interrupted.yaml", "--out", out, "--set=data.seed=1", succeeds=False).stderr
    assert "the data has changed (train images" in refusal
    assert read_json(out / ".fairtrial-study.json")["format"] == 1

    assert TRIES_AGAIN not in fairtrial("run", old / "interrupted.yaml", "--out", out).stdout
    assert read_json(out / ".fairtrial-study.json")["format"] == 2
    assert all(read_json(path)[: len(epochs)] == epochs for path, epochs in histories.items())
    assert_all_trials_once(out, 12, epochs=30)
    trials = Record.read(StudyFolder(out)).trials
    assert {trial.training_key for trial in trials[:6] if trial.arm == "posthoc"} <= {trial.key for trial in trials}
    resumed, unbroken = summary_of(out), read_json(old / "unbroken-summary.json")
    assert resumed["seeds"] == unbroken["seeds"]
    for name, arm in unbroken["arms"].items():
        assert resumed["arms"][name]["params"] == arm["params"]
        assert resumed["arms"][name]["test"]["accuracy"] == pytest.approx(arm["test"]["accuracy"], abs=0.02)
    assert "weighted" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_study_on_native_kernels_extends_with_a_notice_and_shows_in_the_ui(old):
    with served(old / "native") as (_, link):
        client, runs = trial_runs(old / "native", link.partition("/?")[0])
        assert len(runs) == 7
        assert "metrics.json" in {each.path for each in client.list_artifacts(runs[0].info.run_id)}
    printed = fairtrial("run", old / "native.yaml", "--out", old / "native", "--set=search.trials=3").stdout
    assert NATIVE_KERNELS_NOTICE in printed
    assert_all_trials_once(old / "native", 4 + 4 * summary_of(old / "native")["round"], epochs=2)


def test_run_folders_open_and_resume(old, held_out):
    recorded = read_json(old / "run/metrics.json")["test"]
    assert accuracy_of(old / "run", held_out) == recorded["accuracy"]
    printed = fairtrial("train", old / "native.yaml", "--out", old / "run").stdout
    assert f"{recorded['accuracy']:.4f}" in printed
    assert "epoch 1/" not in printed

    command, history = (
        ["train", old / "native.yaml", "--out", old / "interrupted-run"],
        old / "interrupted-run/history.json",
    )
    assert "train.epochs was 30 and is now 2" in fairtrial(*command, succeeds=False).stderr
    before = read_json(history)
    assert NATIVE_KERNELS_NOTICE in fairtrial(*command, "--set=train.epochs=30").stdout
    assert (read_json(history)[: len(before)], len(read_json(history))) == (before, 30)


@pytest.mark.parametrize(
    ("task", "tree", "fingerprint"),
    [
        ("classification", None, "0592c89c28e31580"),
        ("multilabel", trees.voc, "92704700b17c4532"),
        ("segmentation", trees.ade20k, "612e520346255ed9"),
    ],
)
def test_a_format_1_file_gets_the_splits_that_it_had(tmp_path, task, tree, fingerprint):
    """The fingerprints are 0.1.0's, of the images alone."""
    data = {"format": tree.__name__, "path": tree(tmp_path)} if tree else {"format": "digits"}
    if tree is trees.voc:
        shutil.rmtree(data["path"] / "ImageSets")
    content = migrate_study_file({"format_version": 1, "task": task, "data": data})[0]
    splits = load_data(parse_config({"task": task, "data": content["data"]})).splits
    assert digest([[Path(ref.name).name for ref in split.images.refs] for split in splits.values()]) == fingerprint


def test_a_saved_mlflow_model_loads_with_this_code(old, held_out):
    [model] = (old / "finished").glob("mlflow-artifacts/*/artifacts/model")
    pandas.DataFrame({"image": [*map(png, held_out[0])]}).to_parquet(old / "images.parquet")
    script = """
import sys, mlflow, pandas
print(*mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2])).label)
"""
    predicted = subprocess.check_output(
        [sys.executable, "-c", script, model, old / "images.parquet"], text=True
    ).split()
    summary = summary_of(old / "finished")
    assert (held_out[1] == predicted).mean() == summary["arms"][summary["winner"]]["test"]["accuracy"][0]


def test_native_kernels_are_an_unknown_value_in_a_file_of_format_2(old):
    with pytest.raises(api.InputError, match="'native' is not allowed"):
        parse_config(
            load_study_file(old / "native.yaml", ["format_version=2"]).model_dump(include={"task", "data", "train"})
        )


def written_configs():
    trains = [{}, {"schedule": "step", "optimizer": "adamw"}, {"schedule": "polynomial"}]
    for (name, task), train in itertools.product(TASKS.items(), trains):
        yield from ({"task": name, "data": {"format": each}, "train": train} for each in task.formats)
    yield {"task": "reid", "data": {"format": "prcc"}, "train": {"triplet_weight": 1, "cal_start": 0}}
    yield {"task": "classification", "data": {"format": "digits", "long_tail": {}, "shortcut": {}}}
    yield {"task": "generation", "data": {"format": "celeba", "bias": {"celeba": "multi"}}}
    yield CLASSIFICATION | {"regularizers": {"class_weights": {"kind": "effective"}}}
    for name, method in ((name, REGULARIZERS[name]) for name in format_1_defaults.METHODS):
        base = CLASSIFICATION if method().needs() <= TASKS["classification"].offers else GENERATION
        yield base | {"regularizers": {name: {}}}


def test_a_migrated_trial_has_the_defaults_that_it_ran_with():
    """Where today's defaults come to differ from format 1's, the expected values here are the old ones."""
    for written in written_configs():
        config = parse_config(written | {"data": migrate_study_file(written | {"format_version": 1})[0]["data"]})
        stored = {"model": {}, "train": {}, "regularizers": {}, "metric": config.metric, "seed": 0} | written
        entry = migrate_trial({"trial": {"config": stored}, "params": {}, "distributions": {}}, vars(CPU), "")
        migrated, expected = ResolvedConfig(**entry["config"]).flat(), ResolvedConfig.of(config, CPU).flat()
        assert migrated.keys() <= expected.keys()
        assert ResolvedConfig.of(parse_config(entry["config"]), CPU).flat() == expected
        added_since = {"data.group_column"} if config.task == "multilabel" else set()
        added_since |= {"data.skip_unreadable", "data.split_column", "data.unknown"}
        added_since |= {
            "model.head",
            "model.head_scale",
            "model.head_init",
            "zero_input.target",
            "train.augment.jitter",
        }
        added_since |= {"train.accumulate", "train.layer_decay", "train.decay_norms_and_biases", "train.validate_every"}
        added_since |= {"train.strict", "data.specificity"}
        added_since |= {"train.scoring.augment.shift", "train.scoring.augment.flip"}
        added_since |= {"importance_weight.augment.shift", "importance_weight.augment.flip"}
        added_since |= set() if config.task == "reid" else {"train.label_smoothing"}
        assert {key for key, value in expected.items() if value is not None} - added_since <= migrated.keys()


def test_a_study_extends_under_the_sampler_that_it_began_with(old):
    file = load_study_file(old / "finished.yaml", ["format_version=1"])
    assert file.search.sampler == "tpe"
    study = Study(old / "finished", file.model_dump(), search={"sampler": "auto", "trials": file.search.trials + 1})
    assert study.record.launch.file.search.sampler == "tpe"
    trial = study.stages.take()
    assert (trial.round, trial.position, trial.config.seed) == (None, {}, file.seed)
