import pytest
import torch
from safetensors.torch import save_file

from tests.helpers import start_run
from trainables.config import ModelSettings
from trainables.errors import InputError
from trainables.models.build import build_network
from trainables.predict import load_model
from trainables.testing import finish


def build(name, classes=10, **settings):
    return build_network(ModelSettings(name=name, **settings), 3, (32, 32), classes)


@pytest.mark.parametrize(("name", "count"), [("resnet20", 269_722), ("resnet32", 464_154)])
def test_cifar_resnet_sizes(name, count):
    assert sum(parameter.numel() for parameter in build(name).parameters()) == count


@pytest.mark.parametrize("name", ["resnet8", "test_resnet"])
@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_weights_load_from_a_file_under_a_new_head(tmp_path, name, suffix):
    state, path = build(name, classes=7).state_dict(), tmp_path / f"weights{suffix}"
    if suffix == ".pth":
        torch.save({"state_dict": {f"module.{key}": tensor for key, tensor in state.items()}}, path)
    else:
        save_file(state, path)
    loaded = build(name, weights=str(path)).state_dict()
    assert all(torch.equal(loaded[key], state[key]) for key in list(state)[:-2])


def test_weights_that_do_not_fit_are_an_error(tmp_path):
    save_file(build("resnet8").state_dict(), tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="does not fit the model: it lacks"):
        build("resnet20", weights=str(tmp_path / "weights.safetensors"))
    (tmp_path / "weights.pth").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="neither a safetensors file"):
        build("resnet20", weights=str(tmp_path / "weights.pth"))


def test_a_timm_model_with_a_fixed_input_size_trains_and_exports(tmp_path):
    finish(start_run(tmp_path, model={"name": "test_vit"}, data={"size": 32}, train={"epochs": 1}))
    probabilities = load_model(tmp_path).probabilities([torch.zeros(8, 8, dtype=torch.uint8).numpy()])
    assert probabilities.shape == (1, 10)
    assert probabilities.sum().item() == pytest.approx(1)
