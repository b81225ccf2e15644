import pytest

from study.spec.plan import make_plan
from study.spec.resources import Allocation, Node, allocate
from study.spec.study_file import Resources, load_study_file
from tests.helpers import ROOT, write_study
from trainables.errors import InputError


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("serach.trials=3", "serach: unknown key. Did you mean 'search'?"),
        ("train.epoch=3", "train.epoch: unknown key. Did you mean 'epochs'?"),
        ("train.augment.flips=true", "train.augment.flips: unknown key. Did you mean 'flip'?"),
        ("data.long_tail.ration=3", "data.long_tail.ration: unknown key. Did you mean 'ratio'?"),
        ("train.epochs=0", "train.epochs: should be greater than 0, got 0."),
        ("train.lr=.nan", "train.lr: should be a finite number"),
        ("train.optimizer=sdg", "train.optimizer: 'sdg' is not allowed. Did you mean 'sgd'?"),
        ("train.optimizer=SGD", "Did you mean 'sgd'?"),
        ("task=clasification", "task: unknown task 'clasification'. Did you mean 'classification'?"),
        ("data.format=digit", "data.format: unknown format 'digit'. Did you mean 'digits'?"),
        ("data={format: folder, path: exampels}", "has no 'exampels'. Did you mean 'examples'?"),
        ("data.seed={choice: [1, 2]}", "data.seed: the data cannot vary"),
        ("model.name=smal_cnn", "model.name: unknown model 'smal_cnn'. Did you mean 'small_cnn'?"),
        ("model.name=resnet18.a1_ink", "Did you mean 'resnet18.a1_in1k'?"),
        ("model.options.depht=3", "model: small_cnn does not take these settings"),
        ("arms.zut.zero_inptu={}", "arms.zut.zero_inptu: unknown method 'zero_inptu'. Did you mean 'zero_input'?"),
        ("arms.zut.zero_input.alpah=1", "arms.zut.zero_input.alpah: unknown key. Did you mean 'alpha'?"),
        ("arms.zut.zero_input.loss={choice: [std, entrpy]}", "loss: 'entrpy' is not allowed. Did you mean 'entropy'?"),
        ("arms.zut.zero_input.alpha={low: 2, high: 1}", "arms.zut.zero_input.alpha: low (2) must be below high (1)."),
        ("arms.zut.zero_input.alpha={low: 0, high: 1, log: true}", "alpha.low: a log range must start above 0"),
        ("arms.zut.zero_input.alpha={low: -1, high: 1}", "alpha: should be greater than or equal to 0, got -1."),
        ("arms.zut.zero_input.alpha={low: 1, hihg: 2}", "alpha.hihg: unknown key. Did you mean 'high'?"),
        ("arms.zut.zero_input.alpha={choice: [1, 1.0]}", "alpha.choice: 1.0 is listed twice."),
        ("arms.zut.zero_input={loss: mean, alpha: {by: loss, cases: {std: 1}}}", "no case for loss = 'mean'"),
        ("train.epochs={low: 1, high: 2.5}", "train.epochs: should be a valid integer"),
        ("arms.baseline.zero_input={}", "arms.baseline: the baseline has no methods."),
        ("search.metric=balanced_acuracy", "has no metric 'balanced_acuracy'. Did you mean 'balanced_accuracy'?"),
        ("confirm.metric=miou", "confirm.metric: classification has no metric 'miou'."),
        ("data.long_tail=null search.metric=few_shot_accuracy", "search.metric: few_shot_accuracy is undefined"),
        ("search.sampler=grid", "search.sampler: the arm 'zut' has too many settings for a grid."),
        ("confirm.compare=[[both,adjustd]]", "confirm.compare: there is no arm 'adjustd'. Did you mean 'adjusted'?"),
        ("confirm.compare=[[baseline,both]]", "are compared already"),
        ("train.precision={choice: [float32, bfloat16]}", "train.precision: this is chosen once for a study"),
        ("search.constraints={accuracy: {at_least: 90}}", "rates run from 0 to 1. Use 0.9."),
        ("search.constraints={accuracy: {at_least: 0.9, at_most: 0.1}}", "no score can meet this"),
        ("data.group_column=sex", "data.group_column: the format digits does not read this."),
        ("data.reference_per_class=100", "the rarest class can spare only 40 images"),
        ("train", "--set train: expected key=value"),
    ],
)
def test_a_wrong_file_gets_a_message_with_the_key_and_the_nearest_value(monkeypatch, override, message):
    monkeypatch.chdir(ROOT)
    with pytest.raises(InputError) as refusal:
        make_plan(
            load_study_file(ROOT / "examples/quickstart.yaml", [override] if "{" in override else override.split())
        )
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: a\ntask: b\n", "line 2: found duplicate key"),
        ("task: [a\n", "line 2"),
        ("", "should hold keys and values"),
        ("task: classification\n", "data: this key is required"),
        ("a: " + "[" * 5000, "nested more than 20"),
        ("a: &a [*a]", "nested more than 20"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(15)), "values"),
        ("#" * 200_000, "over 100 kB"),
    ],
    ids=range(8),
)
def test_malformed_and_oversized_files(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study_file(tmp_path / "study.yaml")


def test_paths_are_relative_to_where_they_are_written(tmp_path, monkeypatch):
    path = write_study(tmp_path / "study.yaml", data={"path": "../images"})
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load_study_file(path).data["path"] == str(tmp_path.parent / "images")
    cased = write_study(tmp_path / "cased.yaml", model={"weights": {"by": "name", "cases": {"resnet8": "a.pt"}}})
    assert load_study_file(cased).model["weights"]["cases"] == {"resnet8": str(tmp_path / "a.pt")}
    assert load_study_file(path, ["data.path=a: b"]).data["path"] == str(ROOT / "a: b")
    assert load_study_file(path, ["data.path=~/a"]).data["path"] == str(tmp_path / "home/a")


def test_allocation():
    nodes = [Node(cpus=4, gpus=0), Node(cpus=16, gpus=2)]
    assert allocate(Resources(), nodes[:1]) == Allocation(1, 0, 4)
    assert allocate(Resources(), nodes) == Allocation(8, 1, 2)
    assert allocate(Resources(cpus=1, gpus=0, at_once=3), nodes) == Allocation(
        1, 0, 3, spare=sum(node.cpus for node in nodes) - 3
    )
    assert allocate(Resources(gpus=4), nodes * 3) == Allocation(8, 1, 1, workers=4)
    assert allocate(Resources(gpus=0, workers=3), nodes) == Allocation(1, 0, 6, workers=3)
    for unequal in ({"gpus": 1.5}, {"gpus": 1, "workers": 2}, {"gpus": 2, "workers": 1}):
        with pytest.raises(ValueError, match="takes one whole GPU"):
            Resources(**unequal)
    assert allocate(Resources(gpus=0.3), nodes).slots == 6
    for request, message in [
        (Resources(gpus=4), "asks for 4 workers, but there is room for 2"),
        (Resources(gpus=0, cpus=8, workers=3), "asks for 3 workers, but there is room for 2"),
        (Resources(cpus=32), "Use 16 or less"),
    ]:
        with pytest.raises(InputError, match=message):
            allocate(request, nodes)


def test_a_file_as_an_editor_saves_it_equals_a_clean_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = "task: classification\ndata: {format: folder, path: PATH}\ntrain:\n  lr: RATE\n"
    path = tmp_path / "study.yaml"
    path.write_text(text.replace("PATH", "é b/c").replace("RATE", "0.001"))
    clean = load_study_file(path)
    saved = "\ufeff" + text.replace("PATH", "~/é b\\c").replace("RATE", "1e-3").replace("\n", "\r\n")
    path.write_bytes(saved.encode())
    assert load_study_file(path) == clean
