"""ViT-ZSL's fine-tuning step, beside the same network in PyTorch's transformers. Both have random weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import transformers

from experiments.benchmark.ours import stepper
from experiments.benchmark.pytorch import Mode
from experiments.benchmark.timing import Contenders
from experiments.benchmark.workload import Workload, configured, random_backbone, workload
from transzero_jax.backbones.vit import ViT
from transzero_jax.training.step import State, descend

VIT_B = ViT(width=768, depth=12, heads=12, ffn_width=3072, patch=16, trained_grid=14, epsilon=1e-12)
IMAGES = np.random.default_rng(0).integers(0, 255, (16, 224, 224, 3), np.uint8)


def ours() -> tuple[Contenders, dict[str, float]]:
    """The step as a run takes it on this machine, and with `backbone.remat`."""
    (model, numbers), backbone = configured("cub:vit_zsl"), random_backbone(VIT_B)
    work = dataclasses.replace(workload("cub"), numbers=numbers)
    features = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), backbone.shapes(224))
    head = model.init(jax.random.key(0), features, work.class_attributes)["params"]
    params = {"backbone": backbone.params, "model": head}
    state = State(np.int32(0), params, numbers.optimizer.init(params))

    def forward(remat: bool, params: Any, _: Any, images: Any, attributes: Any, key: Any) -> Any:
        return model.apply({"params": params["model"]}, backbone.apply(params["backbone"], images, remat), attributes)

    calls, operations = {}, {}
    for name, remat in (("train ours_remat", True), ("train ours", backbone.needs_remat(*IMAGES.shape[:2]))):
        step = functools.partial(descend, functools.partial(forward, remat))
        calls[name], operations["train"] = stepper(work, step, state, IMAGES, "auto")
    return calls, operations


def theirs(modes: dict[str, Mode]) -> Contenders:
    return {f"train {name}": _tuner(workload("cub"), mode) for name, mode in modes.items()}


def _tuner(work: Workload, mode: Mode) -> Callable[[], Any]:
    """As the notebook runs it, attention is not fused. Tuned, it is, and so is Adam."""
    config = transformers.ViTConfig(attn_implementation="sdpa" if mode.tuned else "eager")
    vit = transformers.ViTModel(config, add_pooling_layer=False).to(mode.device).train()
    head = torch.nn.Linear(config.hidden_size, len(work.vectors), bias=False).to(mode.device)
    params = [*vit.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(params, 1e-5, weight_decay=1e-4, fused=mode.tuned or None)
    forward, x = mode.compiled(vit), torch.tensor(IMAGES, device=mode.device).permute(0, 3, 1, 2) / 255
    targets = torch.tensor(work.class_attributes[work.labels[: len(x)]], device=mode.device)

    def train() -> Any:
        optimizer.zero_grad()
        with mode.autocast():
            loss = torch.nn.functional.mse_loss(head(forward(x).last_hidden_state[:, 0]), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return mode.repeated(train)
