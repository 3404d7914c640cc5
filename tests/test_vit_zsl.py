"""ViT-ZSL against a PyTorch ViT, and the ways of saving memory against the plain step."""

import json

import jax
import numpy as np
import pytest
from conftest import MIXTURES, method_for, train, write_photo

import transzero_jax as tz
from transzero_jax.backbones import vit
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.pipeline.tasks import task_of
from transzero_jax.training.trainer import Trainer

pytestmark = [pytest.mark.usefixtures("no_report"), pytest.mark.slow]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.ViTConfig(
        image_size=16, patch_size=4, initializer_range=0.2, attn_implementation="eager", **sizes
    )
    model, folder = transformers.ViTModel(config, add_pooling_layer=False), tmp_path_factory.mktemp("vit")
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return model, folder


def normalised(images):
    import torch

    pixels = (np.asarray(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def first_step(spec, settings):
    """The weights, the batch, the loss and the gradients of a run's first step."""
    method = method_for(spec, settings)
    trainer = Trainer(Inputs(method, task := task_of(method.flat)))
    trainer.inputs.prepare(check=False)
    (stage,) = trainer.start([(None, method)], task.split, "final")
    batch, context = trainer.loader(task.split)(trainer.order(task.split, 0)[:1]), stage.context

    params = stage.state.params
    if "head" in params["model"]:  # a head of zeros would give the backbone no gradient
        params["model"]["head"] = np.random.default_rng(0).standard_normal((16, 3), np.float32)

    def loss(params):
        outputs = trainer.apply_fn(
            method.model(), params, {}, batch.inputs, context.class_attributes, jax.random.key(0)
        )
        return method.loss(outputs, batch, context.seen)[0]

    return params, batch, *jax.jit(jax.value_and_grad(loss))(params)


def assert_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b) + 1e-7


@pytest.mark.parametrize("recipe", ["vit_zsl", "vit_zsl_notebook"])
def test_loss_and_gradients_are_pytorchs(peer, settings, tmp_path, recipe):
    import copy

    import torch
    from safetensors.numpy import load_file

    model, folder = copy.deepcopy(peer[0]), peer[1]
    params, batch, loss, gradients = first_step(
        f"cub:{recipe}", settings | {"backbone.name": folder, "data.flip": False}
    )
    head = torch.tensor(np.asarray(params["model"]["head"]), requires_grad=True)
    classes, labels = torch.nn.functional.normalize(torch.tensor(MIXTURES).float()), torch.tensor(batch.labels.tolist())
    attributes = model(normalised(batch.inputs)).last_hidden_state[:, 0] @ head
    if recipe == "vit_zsl":
        expected = torch.nn.functional.mse_loss(attributes, classes[labels])
    else:
        expected = torch.nn.functional.cross_entropy(attributes @ classes[:9].T, labels)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)

    for parameter in model.parameters():  # saved, so that they come back under the files' names
        parameter.data = parameter.grad
    model.embeddings.position_embeddings.data[0, 0] = 0  # ours is one parameter with the class token
    model.save_pretrained(tmp_path)
    _, theirs = vit.convert(load_file(tmp_path / "model.safetensors"), model.config.to_dict())
    assert_close(gradients, {"backbone": theirs, "model": {"head": head.grad.numpy()}})


def test_accumulation_and_remat_change_nothing(peer, settings):
    """Under TransZero++, with its dropout and its batch-coupled loss, and with a batch that needs padding."""
    settings = settings | {"backbone.name": peer[1], "backbone.finetune": True, "data.flip": True, "loss.sc": 1}
    whole = first_step("cub:transzero", settings)[2:]
    assert_close(
        first_step("cub:transzero", settings | {"backbone.micro_batches": 4, "backbone.remat": True})[2:], whole
    )
    assert first_step("cub:transzero", settings | {"data.flip": False})[2] != whole[0]


def test_remat_turns_itself_on_where_memory_is_short(peer, settings, monkeypatch):
    loops, scan = [], jax.lax.scan
    monkeypatch.setattr(jax.lax, "scan", lambda *arguments: loops.append(1) or scan(*arguments))
    roomy = first_step("cub:vit_zsl", settings | {"backbone.name": peer[1]})[2:]
    assert not loops
    monkeypatch.setattr("transzero_jax.parallel.devices.memory", lambda: (100_000, 0))
    assert_close(first_step("cub:vit_zsl", settings | {"backbone.name": peer[1]})[2:], roomy)
    assert loops


@pytest.mark.parametrize("recipe", ["vit_zsl", "vit_zsl_notebook"])
def test_it_learns_and_explains(peer, settings, tmp_path, recipe):
    import torch

    frozen = {"backbone.name": peer[1], "backbone.learning_rate": 0, "train.epochs": 12}
    results = train(f"cub:{recipe}", settings | frozen, tmp_path / "run")
    assert results["acc"] > 60 and tz.evaluate(tmp_path / "run")["acc"] == results["acc"]

    explanation = tz.load(tmp_path / "run").explain(write_photo(tmp_path / "a.png", MIXTURES[9], 0))
    flow = torch.eye(17)
    for weights in peer[0](normalised([explanation.pixels]), output_attentions=True).attentions:
        flow = (weights[0].mean(0) + torch.eye(17)) / 2 @ flow
    np.testing.assert_allclose(explanation.rollout.ravel(), flow[0, 1:].detach(), atol=1e-5)
    assert explanation._repr_png_().startswith(b"\x89PNG")
