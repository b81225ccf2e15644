import pytest

from tests import trees
from tests.helpers import ROOT, start_run
from trainables.storage.files import read_json

RECORDED = read_json(ROOT / "tests/fixtures/curves.json")


@pytest.mark.parametrize("name", RECORDED)
def test_training_follows_the_recorded_curve(tmp_path, name):
    base, losses = RECORDED[name]["run"], RECORDED[name]["losses"]
    tree = trees.BY_FORMAT.get(base["data"]["format"])
    run = start_run(tmp_path / "run", base, data={"path": tree(tmp_path)} if tree else {})
    # Other CPUs round differently.
    assert [run.train_epoch().train for _ in losses] == [pytest.approx(epoch, rel=1e-3) for epoch in losses]
