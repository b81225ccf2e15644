import argparse
import math

import pytest
import torch
from safetensors.torch import save_file

from tests import trees
from tests.helpers import start_run
from trainables.config import ModelSettings
from trainables.models.build import build_backbone, build_network
from trainables.models.embedder import keep_resolution_in_last_stage

PARAMETERS = {
    "resnet50": 25_557_032,
    "resnet50c": 25_576_264,
    "convnext_tiny": 28_589_128,
    "poolformer_s12": 11_915_176,
    "eva02_tiny_patch14_336": 5_756_584,
    "riformer_s12": 11_921_832,
    "van_b0": 4_105_800,
    "van_b1": 13_861_800,
    "van_b2": 26_578_472,
    "van_b3": 44_765_608,
}


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_counts(name, count):
    with torch.device("meta"):
        model = build_network(ModelSettings(name=name), 3, (336, 336), 1000)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.slow
@pytest.mark.parametrize("name", PARAMETERS)
def test_every_backbone_takes_finite_steps_with_the_probe(tmp_path, name):
    changes = {"data": {"size": 42}, "train": {"batch_size": 4}, "regularizers": {"zero_input": {"alpha": 1}}}
    run = start_run(tmp_path, model={"name": name}, **changes)
    for _, batch in zip(range(2), run.task.batches(0, None), strict=False):
        assert all(part.isfinite() for part in run.task.step(batch, run.stack, run.updaters).values())
    assert all(parameter.isfinite().all() for parameter in run.task.model.parameters())


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_layer_norm_model_from_scratch_learns_with_the_zero_probe(tmp_path, optimizer):
    # The warm-up keeps the biases near zero, which is where the probe's gradient is largest.
    train = {"epochs": 8, "optimizer": optimizer, "warmup_epochs": 4}
    run = start_run(
        tmp_path, model={"name": "test_convnext"}, data={"size": 32}, train=train, regularizers={"zero_input": {}}
    )
    losses = [run.train_epoch().train["task_loss"] for _ in range(8)]
    assert max(losses) < 2 * math.log(10)
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(
    ("name", "published"),
    [
        (
            "van_b0",
            {
                "patch_embed2.norm.running_mean": "stages.1.embed_norm.running_mean",
                "block3.4.attn.spatial_gating_unit.conv0.bias": "stages.2.blocks.4.mixer.kernel.conv0.bias",
                "block1.0.mlp.dwconv.dwconv.bias": "stages.0.blocks.0.mlp.dwconv.bias",
                "block1.2.norm1.weight": "stages.0.blocks.2.norm1.weight",
                "norm1.weight": "stages.0.norm.weight",
            },
        ),
        (
            "riformer_s12",
            {
                "backbone.patch_embed.proj.weight": "stages.0.embed.weight",
                "backbone.network.3.proj.bias": "stages.2.embed.bias",
                "backbone.network.4.5.token_mixer.affine.weight": "stages.2.blocks.5.mixer.weight",
                "backbone.norm6.bias": "stages.3.norm.bias",
                "head.fc.bias": "head.bias",
            },
        ),
    ],
)
def test_checkpoints_with_the_authors_tensor_names_load(tmp_path, name, published):
    state = build_network(ModelSettings(name=name), 3, (32, 32), 1000).state_dict()
    for theirs, ours in published.items():
        state[theirs] = torch.rand_like(state.pop(ours))
    torch.save({"state_dict": state, "args": argparse.Namespace(lr=1)}, tmp_path / "weights.pth.tar")
    loaded = build_network(
        ModelSettings(name=name, weights=str(tmp_path / "weights.pth.tar")), 3, (32, 32), 5
    ).state_dict()
    assert all(torch.equal(loaded[ours], state[theirs]) for theirs, ours in published.items() if "head" not in ours)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", "poolformer_s12"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_files_weights_reach_a_timm_feature_extractor(tmp_path, name, channels):
    whole = build_network(ModelSettings(name=name), channels, (64, 64), 7).eval()
    save_file(whole.state_dict(), tmp_path / "weights.safetensors")
    backbone = build_backbone(
        ModelSettings(name=name, weights=str(tmp_path / "weights.safetensors")), channels, (64, 64)
    )
    inputs = torch.randn(1, channels, 64, 64)
    assert backbone.heights == [16, 8, 4, 2]
    assert torch.allclose(backbone(inputs)[-1], whole.forward_intermediates(inputs, intermediates_only=True)[-1])


def test_last_stride_and_freezing():
    backbone = build_backbone(ModelSettings(name="resnet18", freeze=("conv1",)), 3, (64, 32))
    keep_resolution_in_last_stage(backbone)
    assert backbone(torch.zeros(1, 3, 64, 32))[-1].shape == (1, 512, 4, 2)
    assert [name for name, each in backbone.named_parameters() if not each.requires_grad] == ["network.conv1.weight"]


def test_a_plain_vits_maps_are_spread_over_several_scales_for_segmentation(tmp_path):
    base = {"task": "segmentation", "data": {"format": "ade20k", "path": trees.ade20k(tmp_path), "size": 32}}
    model = start_run(tmp_path, base, model={"name": "test_vit", "neck_width": 4, "head_width": 4}).task.model
    assert [level.shape[2] for level in model.levels(torch.zeros(1, 3, 32, 32))] == [4, 2, 1]
