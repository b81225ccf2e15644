"""Models from transformers, freezing and LoRA. The hub's models are stood in for by small ones in folders."""

import shutil
import sys

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file

from study.spec.study_file import load_study_file
from tests.helpers import merged, noise, plan_of, small_run, start_run, write_study
from tests.studies.in_process import Study
from trainables.config import ModelSettings
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.storage.run_folder import RunFolder
from trainables.testing import CLASSIFICATION, finish

BASE = merged(CLASSIFICATION, {"train": {"epochs": 1, "optimizer": "adamw", "lr": 0.01}})
SMALL_VIT = {"name": "vit_tiny_patch16_224", "options": {"depth": 1, "patch_size": 4, "embed_dim": 12}}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    import transformers as t

    folder, sizes = (
        tmp_path_factory.mktemp("hub"),
        {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2},
    )
    sizes |= {"intermediate_size": 32, "image_size": 28, "patch_size": 7}
    made = {
        "dinov2": (
            t.Dinov2Model(t.Dinov2Config(**sizes)),
            t.BitImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 28, "width": 28}),
        ),
        "vit": (
            t.ViTForImageClassification(t.ViTConfig(**sizes)),
            t.ViTImageProcessor(size={"height": 28, "width": 28}),
        ),
        "resnet": (
            t.ResNetForImageClassification(t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
            t.ConvNextImageProcessor(size={"shortest_edge": 28}),
        ),
        "mae": (
            t.ViTMAEForPreTraining(t.ViTMAEConfig(**sizes, decoder_num_hidden_layers=1)),
            t.ViTImageProcessor(size={"height": 28, "width": 28}),
        ),
        "bgr": (
            t.ResNetModel(t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
            t.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 28, "width": 28}),
        ),
    }
    for name, parts in made.items():
        for part in parts:
            part.save_pretrained(folder / name)
    return folder


@pytest.mark.parametrize("name", ["dinov2", "vit", "resnet", "mae", "bgr"])
def test_a_model_sees_what_its_own_processor_gives_and_its_export_needs_no_folder(hub, tmp_path, name):
    from transformers import AutoImageProcessor, AutoModel

    folder = shutil.copytree(hub / name, tmp_path / "model")
    run = start_run(
        tmp_path / "run", BASE, model={"name": str(folder), "freeze": "backbone"}, regularizers={"zero_input": {}}
    )
    result = finish(run)
    image = Image.fromarray(noise(0, 4, 5)).resize((96, 64), Image.Resampling.BICUBIC)
    theirs, published = (
        AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt").pixel_values,
        AutoModel.from_pretrained(folder, **{"mask_ratio": 0.0} if name == "mae" else {}),
    )
    shutil.rmtree(folder)
    exported = load_model(tmp_path / "run")
    ours = theirs.flip(1) if name == "bgr" else theirs
    torch.testing.assert_close(exported.inputs([image]), ours, atol=0.04, rtol=0)
    outputs = published(theirs)
    features = outputs.pooler_output.flatten(1) if name in ("resnet", "bgr") else outputs.last_hidden_state[:, 0]
    torch.testing.assert_close(exported.model(ours), exported.model.head(features))
    predicted = exported.model(next(run.task.feed.plain("test", [torch.arange(16)]))).argmax(1)
    assert (result.outcome, predicted.tolist()) == ("complete", run.task.logits("test")[:16].argmax(1).tolist())


@pytest.mark.parametrize("name", ["dinov2", "resnet", "mae"])
@pytest.mark.parametrize("task", ["multilabel", "segmentation", "reid"])
def test_every_task_but_generation_takes_them(hub, tmp_path, task, name):
    base = merged(
        small_run(task, tmp_path), {"model": {"name": str(hub / name), "lora": {"rank": 2}}, "train": {"epochs": 1}}
    )
    finish(run := start_run(tmp_path / "run", base))
    run.task.check(fetch_weights=True)
    inputs = torch.randn(2, 3, *run.task.preprocessing.size)
    torch.testing.assert_close(load_model(tmp_path / "run").model(inputs), run.task.model(inputs))


@pytest.mark.parametrize(
    ("model", "trains"),
    [
        ({"name": "resnet18", "freeze": ["conv1", "bn1", "layer"]}, "fc."),
        ({"name": "resnet8", "freeze": "backbone"}, "head."),
        (SMALL_VIT | {"freeze": "backbone"}, "head."),
    ],
)
def test_frozen_means_frozen(tmp_path, model, trains):
    methods = {"zero_input": {}, "mislas": {"epochs": 1}}
    run = start_run(tmp_path, BASE, model=model, data={"size": 8}, train={"ema": 0.9}, regularizers=methods)
    before = {name: tensor.clone() for name, tensor in run.task.model.state_dict().items()}
    finish(run)
    after = load_file(tmp_path / "model.safetensors")
    assert {name for name in before if not before[name].equal(after[name])} == {f"{trains}weight", f"{trains}bias"}


@pytest.mark.parametrize("kind", ["timm", "transformers"])
def test_lora_trains_only_adapters_and_merging_changes_no_output(hub, tmp_path, kind):
    model = (SMALL_VIT if kind == "timm" else {"name": str(hub / "dinov2")}) | {"lora": {"rank": 2}}
    changes = {"model": model, "data": {"size": 28}, "train": {"epochs": 2}}
    before = start_run(tmp_path / "plain", BASE, **changes | {"model": model | {"lora": None}}).task.model.state_dict()
    start_run(tmp_path / "run", BASE, **changes).train_epoch()
    run, inputs = start_run(tmp_path / "run", BASE, **changes), torch.randn(4, 3, 28, 28)
    run.train_epoch()
    unmerged = run.task.model.eval()(inputs)
    run.finish(score_test=False)
    torch.testing.assert_close(load_model(tmp_path / "run").model(inputs), unmerged, atol=1e-5, rtol=1e-4)
    after = RunFolder(tmp_path / "run").read_weights()
    moved = {name.split(".")[-2] for name in before if not before[name].equal(after[name])}
    assert before.keys() == after.keys()
    assert moved in ({"qkv", "head"}, {"query", "value", "head"}, {"q_proj", "v_proj", "head"})


def test_a_prefix_ends_with_its_number_and_a_frozen_head_stays_frozen_as_a_cosine_one(tmp_path):
    model = merged(SMALL_VIT, {"options": {"depth": 11}, "freeze": ["blocks.1", "head"]})
    run = start_run(tmp_path, BASE, model=model, data={"size": 8}, regularizers={"ldam": {}})
    frozen = [name for name, each in run.task.model.named_parameters() if not each.requires_grad]
    assert {name.split(".")[1] for name in frozen} == {"1", "weight", "bias"}


def test_lora_passes_over_a_layer_that_its_model_never_calls(tmp_path):
    model = {"name": "eva02_tiny_patch14_224", "options": {"depth": 1}, "lora": {}}
    network = start_run(tmp_path, BASE, model=model, data={"size": 28}).task.model
    assert [name for name, layer in network.named_modules() if hasattr(layer, "lora_A")] == ["blocks.0.attn.proj"]


def test_a_correction_starts_from_the_merged_model(hub, tmp_path):
    arms = {"same": {"posthoc_adjust": {"tau": 0}}}
    study = BASE | {
        "model": {"name": str(hub / "vit"), "lora": {}},
        "train": {"epochs": 1, "ema": 0.5},
        "arms": arms,
        "confirm": {"seeds": 0},
    }
    baseline, same = Study(tmp_path, study).run().record.trials
    assert same.validation == baseline.validation


def test_lifts_head_starts_as_the_nearest_class_mean(tmp_path):
    model = {"freeze": "backbone", "head": "cosine", "head_scale": 25, "head_init": "class_means"}
    run = start_run(tmp_path, BASE, model=model, train={"lr": 1e-12})
    train = run.task.eval().features("train")
    means = torch.stack([train.values[train.labels == label].mean(0) for label in range(3)])
    finish(run)
    logits = load_model(tmp_path).model(next(run.task.feed.plain("train", [torch.arange(16)])))
    torch.testing.assert_close(logits, 25 * F.cosine_similarity(train.values[:16, None], means, dim=2))


def test_a_folder_is_found_from_the_study_file_and_may_not_change(hub, tmp_path):
    shutil.copytree(hub / "vit", tmp_path / "my-vit")
    arms = {"big": {"model": {"name": "my-vit", "freeze": "backbone"}}}
    study = load_study_file(write_study(tmp_path / "study.yaml", BASE, arms=arms, confirm={"seeds": 0})).model_dump()
    assert Study(tmp_path / "out", study).run().summary["trials"]["complete"] == 2
    (tmp_path / "my-vit/config.json").write_text((hub / "vit/config.json").read_text().replace("gelu", "relu"))
    with pytest.raises(InputError, match="a model that big reads has changed"):
        Study(tmp_path / "out", study)


@pytest.mark.parametrize("prefix", ["", "hf-hub:", "hf_hub:", "https://huggingface.co/"])
def test_a_hubs_name_in_its_usual_spellings(prefix):
    assert ModelSettings(name=f"{prefix}facebook/dinov2-small").name == "facebook/dinov2-small"
    assert ModelSettings(name=f"{prefix}timm/resnet18.a1_in1k").name == "resnet18.a1_in1k"


@pytest.mark.parametrize(("library", "model"), [("transformers", {"name": "some/model"}), ("peft", {"lora": {}})])
def test_a_missing_extra_is_named_with_its_install_command(monkeypatch, library, model):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf"needs {library}.*pip install 'fairtrial\[transformers\]'"):
        plan_of(model=model)
