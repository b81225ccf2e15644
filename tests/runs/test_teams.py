"""Two workers train what one would."""

import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from tests.device_cases import method_run, task_runs
from tests.helpers import merged, start_run
from trainables import plugins
from trainables.predict import load_model
from trainables.regularizers import REGULARIZERS
from trainables.run.supervisor import Supervisor
from trainables.storage.run_folder import RunFolder
from trainables.testing import CLASSIFICATION, finish, same_weights
from trainables.training import team
from trainables.training.seat import Seat
from trainables.training.sharding import in_shards, own_draws

pytestmark = pytest.mark.slow

PLAIN = """
from torch import nn

def network(channels, classes):
    return nn.Sequential(nn.Conv2d(channels, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 16), nn.Linear(16, classes))
"""
UNUSUAL = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from trainables.regularizers import Penalty, Regularizer

class Net(nn.Module):
    def __init__(self, channels, classes, kind):
        super().__init__()
        self.kind, self.stem, self.head = kind, nn.Conv2d(channels, 4, 3), nn.Linear(4, classes)
        norm = nn.InstanceNorm2d(4, track_running_stats=True) if kind == "instance" else nn.BatchNorm2d(4)
        self.block = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), norm, nn.Tanh())

    def forward(self, inputs):
        maps = self.stem(inputs)
        if self.kind == "checkpointed" and self.training:
            maps = maps + checkpoint(self.block, maps, use_reentrant=False)
        elif not (self.kind == "skipping" and self.training and torch.rand(()) < 0.5):
            maps = maps + self.block(maps)
        return self.head(maps.mean((2, 3)))

class Slopes(Regularizer):
    def needs(self):
        return {"features"}

    def mix(self, batch):
        batch.inputs.requires_grad_()
        return batch

    def penalty(self, logits, probe_logits, batch):
        slopes = torch.autograd.grad(logits.square().sum(), [batch.inputs, batch.features], retain_graph=True)
        return Penalty("slopes", logits.square().mean() * sum(each.square().sum() for each in slopes), 0.1)
"""
TASKS = ["classification", "multilabel", "segmentation", "reid", "generation"]


def following(work, seat):
    if team.size() == 1:
        team.join(seat, "cpu")
    work()


@pytest.fixture(scope="module")
def together():
    """Calls a function here and in a follower. Otherwise this process works alone."""
    seat, follower, joined = Seat.of_leader(2, "127.0.0.1"), Supervisor(), []
    follower.spawn(seat.of_follower(1, "127.0.0.1"))
    follower.start(pickle.dumps(partial(following, int)))
    team.join(seat, "cpu")
    assert follower.watch(60).state == "ended"

    def call(function, *arguments, **named):
        follower.start(pickle.dumps(partial(following, work := partial(function, *arguments, **named))))
        joined.pop().__exit__(None, None, None)
        try:
            found = work()
        except BaseException:
            # The two are out of step, and later tests would wait for ever.
            follower.close()
            raise
        finally:
            joined.append(team.alone())
            joined[0].__enter__()
        assert (report := follower.watch(60)).state == "ended", report
        return found

    joined.append(team.alone())
    joined[0].__enter__()
    yield call
    joined.pop().__exit__(None, None, None)
    team.leave()
    follower.close()


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """With plain SGD, since Adam's first steps enlarge rounding errors."""
    runs = task_runs(tmp_path_factory.mktemp("data"))
    return {task: merged(run, {"train": {"optimizer": "sgd"}}) for task, run in runs.items()}


def train(folder, base, epochs=None, dropout=False, **changes):
    plugins.search_in([folder.parent])
    run = start_run(folder, base, **changes)
    for layer in run.task.modules():
        if isinstance(layer, torch.nn.modules.dropout._DropoutNd) and not dropout:
            layer.p = 0.0
    return finish(run) if epochs is None else [run.train_epoch() for _ in range(epochs)]


def assert_two_equal_one(together, folder, base, tolerance, **changes):
    one, two = train(folder / "one", base, **changes), together(train, folder / "two", base, **changes)
    assert (one.workers, two.workers) == (1, 2)
    weights = (load_file(RunFolder(folder / name).weights) for name in ("one", "two"))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=tolerance)
    return one, two


@pytest.mark.parametrize("method", ["zero_input", "group_dro"])
def test_without_batch_norm_the_weights_match_to_rounding(together, tmp_path, method):
    (tmp_path / "plain.py").write_text(PLAIN)
    changes = {"model": {"name": "plain.py:network"}, "data": {"size": 8}, "train": {"batch_size": 15}}
    one, two = assert_two_equal_one(together, tmp_path, CLASSIFICATION, 1e-6, regularizers={method: {}}, **changes)
    assert two.test == pytest.approx(one.test, abs=1e-5)


@pytest.mark.parametrize("method", REGULARIZERS)
def test_every_method_sees_the_whole_batch(together, bases, tmp_path, method):
    if method == "distil":
        train(tmp_path / "teacher", CLASSIFICATION, seed=1)
    base, settings = method_run(bases, method, tmp_path / "teacher")
    changes = {"train": {"epochs": 1, "steps_per_epoch": 3}, "regularizers": {method: settings}}
    # Its solver runs to convergence, on features that hardly vary yet.
    assert_two_equal_one(together, tmp_path, base, 1e-2 if method == "dfr" else 1e-4, **changes)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("classification", {"train": {"accumulate": 2}}),
        ("classification", {"model": {"name": "resnet18", "pretrained": False}, "data": {"size": 40}}),
        ("multilabel", {}),
        ("reid", {}),
        ("segmentation", {}),
        ("segmentation", {"regularizers": {"zero_input": {"head_pass": "separate"}}}),
    ],
)
def test_the_probe_counts_once_in_batch_norm(together, bases, tmp_path, task, changes):
    base = merged(bases[task], {"train": {"epochs": 1, "steps_per_epoch": 2}, "regularizers": {"zero_input": {}}})
    assert_two_equal_one(together, tmp_path, base, 1e-4, **changes)


@pytest.mark.parametrize("methods", [{}, {"unusual.py:Slopes": {}}])
def test_layers_that_are_computed_twice_and_a_method_s_own_gradients(together, tmp_path, methods):
    (tmp_path / "unusual.py").write_text(UNUSUAL)
    model = {"name": "unusual.py:Net", "options": {"kind": "plain" if methods else "checkpointed"}}
    assert_two_equal_one(together, tmp_path, CLASSIFICATION, 1e-5, model=model, regularizers=methods)


@pytest.mark.parametrize("kind", ["instance", "skipping"])
def test_all_workers_score_the_model_that_is_saved(together, tmp_path, kind):
    (tmp_path / "unusual.py").write_text(UNUSUAL)
    base = merged(CLASSIFICATION, {"model": {"name": "unusual.py:Net", "options": {"kind": kind}}})
    together(train, tmp_path / "two", base)
    alone = start_run(tmp_path / "one", base)
    alone.load_trained(RunFolder(tmp_path / "two"))
    alone.finish(score_test=True)
    assert alone.folder.predictions.read_bytes() == RunFolder(tmp_path / "two").predictions.read_bytes()


def scores(folder, base):
    run = start_run(folder, base)
    with torch.no_grad():
        found = run.task.eval().evaluate("test")
    return found.metrics, found.predictions.to_parquet()


@pytest.mark.parametrize("task", TASKS)
def test_each_task_scores_resumes_and_exports(together, bases, tmp_path, task):
    base = bases[task]
    assert together(scores, tmp_path / "scored", base) == scores(tmp_path / "scored", base)
    unbroken = together(train, tmp_path / "unbroken", base, dropout=True)
    together(train, tmp_path / "resumed", base, epochs=1, dropout=True)
    assert len(RunFolder(tmp_path / "resumed").read_checkpoint()["history"]) == 1
    assert together(train, tmp_path / "resumed", base, dropout=True) == unbroken
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")
    assert load_model(tmp_path / "resumed").card["task"] == task


def masks_and_later_draws():
    torch.manual_seed(0)
    with own_draws(0, 0.5):
        [masks] = in_shards(lambda rows: (F.dropout(rows),), torch.ones(4, 64))
    return masks, team.joined([torch.rand(1)])


def test_each_shard_has_its_own_dropout_and_other_draws_are_shared(together):
    masks, later = together(masks_and_later_draws)
    assert len(masks.unique(dim=0)) == 4
    assert later[0] == later[1]
