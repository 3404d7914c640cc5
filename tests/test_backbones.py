"""Backbones against PyTorch, on real weights."""

import json

import jax
import numpy as np
import pytest
from conftest import SHARED, write_backbone
from safetensors.numpy import load_file, save_file

import transzero_jax as tz
from transzero_jax.backbones import hub, load_backbone, text
from transzero_jax.data.images import load_pixels
from transzero_jax.data.sources.birds import TRAITS, draw_bird


def photos(size):
    """Two real photos if they are at hand, and else drawn ones."""
    real = sorted((SHARED / "cub2011_sample").rglob("*.jpg"))[::300]
    traits = {trait: values[0] for trait, values in TRAITS.items()}
    drawn = [draw_bird(traits, np.random.default_rng(i))[0] for i in range(2)]
    return np.stack([load_pixels(photo, size) for photo in real or drawn])


def to_torch(images, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    import torch

    return torch.tensor((images / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy()
    assert np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 1e-4


def features(name, images):
    backbone = load_backbone(str(name))
    return jax.jit(backbone.apply)(backbone.params, images)


def torch_resnet(weights, x):
    """ResNet v1.5 in PyTorch's own operations, with batch norm not folded."""
    import torch
    from torch.nn import functional

    w = {name: torch.tensor(value) for name, value in weights.items()}

    def unit(x, conv, norm, stride=1):
        x = functional.conv2d(x, w[f"{conv}.weight"], stride=stride, padding=w[f"{conv}.weight"].shape[-1] // 2)
        return functional.batch_norm(x, *(w[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")))

    x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, index in sorted({(int(name[5]), int(name.split(".")[1])) for name in w if name.startswith("layer")}):
        at, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
        y = x
        for i, step in enumerate([1, stride, 1] if f"{at}.conv3.weight" in w else [stride, 1], 1):
            y = unit(y.relu(), f"{at}.conv{i}", f"{at}.bn{i}", step)
        if f"{at}.downsample.0.weight" in w:
            x = unit(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = (x + y).relu()
    return x.permute(0, 2, 3, 1)


@pytest.mark.hub
@pytest.mark.parametrize(("name", "size"), [("timm/resnet18.a1_in1k", 100), ("timm/resnet50.tv_in1k", 448)])
def test_timm_resnets(name, size):
    images = photos(size)
    assert_close(
        features(name, images).regions,
        torch_resnet(load_file(hub.Repository(name).fetch("model.safetensors")), to_torch(images)),
    )


@pytest.mark.hub
def test_resnet101_from_a_folder(tmp_path):
    """ResNet-50's weights, with one block repeated to ResNet-101's depth."""
    weights = load_file(hub.Repository("timm/resnet50.tv_in1k").fetch("model.safetensors"))
    block = {name.removeprefix("layer3.5."): value for name, value in weights.items() if name.startswith("layer3.5.")}
    weights |= {f"layer3.{i}.{name}": value for i in range(6, 23) for name, value in block.items()}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet101"}))
    images = photos(64)
    assert_close(features(tmp_path, images).regions, torch_resnet(weights, to_torch(images)))


@pytest.mark.hub
def test_transformers_resnet():
    from transformers import ResNetModel

    images = photos(128)
    ours, theirs = (
        features("microsoft/resnet-50", images),
        ResNetModel.from_pretrained("microsoft/resnet-50")(to_torch(images)),
    )
    assert_close(ours.regions, theirs.last_hidden_state.permute(0, 2, 3, 1))
    assert_close(ours.pooled, theirs.pooler_output[..., 0, 0])


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("facebook/dinov2-small", 518),
        ("facebook/dinov2-small", 200),
        ("google/vit-base-patch16-224-in21k", 224),
        ("google/vit-base-patch16-224-in21k", 96),
    ],
)
def test_vision_transformers(name, size):
    from transformers import AutoModel

    images, model = photos(size)[:1], AutoModel.from_pretrained(name).requires_grad_(False)
    if "google" in name:
        theirs = model(to_torch(images, 0.5, 0.5), interpolate_pos_encoding=True).last_hidden_state
    else:
        theirs = model(to_torch(images)).last_hidden_state
    ours = features(name, images)
    assert_close(ours.pooled, theirs[:, 0])
    assert_close(ours.regions.reshape(theirs[:, 1:].shape), theirs[:, 1:])


@pytest.mark.hub
@pytest.mark.slow
def test_both_towers_of_siglip():
    from transformers import AutoModel, AutoTokenizer

    name, texts = "google/siglip2-base-patch16-224", ["a photo of a blue whale.", "größe " * 80]
    images, model = photos(224)[:1], AutoModel.from_pretrained(name).requires_grad_(False)
    ours, theirs = features(name, images), model.vision_model(to_torch(images, 0.5, 0.5))
    assert_close(ours.pooled, theirs.pooler_output)
    assert_close(ours.regions.reshape(1, 196, -1), theirs.last_hidden_state)
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
    ids = AutoTokenizer.from_pretrained(name)(texts, **options)["input_ids"]
    assert_close(text.encode(name, texts), model.text_model(ids).pooler_output)


@pytest.mark.slow
def test_register_tokens(tmp_path):
    import torch
    from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 70, "patch_size": 14}
    model = Dinov2WithRegistersModel(Dinov2WithRegistersConfig(**sizes)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    images = photos(42)
    assert_close(
        features(tmp_path, images).regions.reshape(2, 9, 12), model(to_torch(images, 0.5, 0.5)).last_hidden_state[:, 5:]
    )


@pytest.mark.hub
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"])
def test_text_encoder(name):
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = ["red", "bill shape curved", "Größe über 5 cm"]
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    theirs = [model(**tokenizer(each, return_tensors="pt")).last_hidden_state[0].mean(0) for each in texts]
    assert_close(text.encode(name, texts), torch.stack(theirs))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"architecture": "resnet50d"}', "not supported"),
        ("config.json", "{", "config.json cannot be read as JSON"),
        ("model.safetensors", "cut", "model.safetensors is not a whole safetensors file"),
    ],
)
def test_a_bad_backbone_is_named(tmp_path, file, content, message):
    (write_backbone(tmp_path) / file).write_text(content)
    with pytest.raises(tz.InputError, match=message):
        load_backbone(str(tmp_path))
