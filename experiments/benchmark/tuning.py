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
from experiments.benchmark.workload import VIT_B, Workload, configured, random_backbone, workload
from transzero_jax.parallel import devices
from transzero_jax.training.dispatch import Dispatcher
from transzero_jax.training.optimizer import make_optimizer
from transzero_jax.training.step import TrainState, train_step

IMAGES = np.random.default_rng(0).integers(0, 255, (16, 224, 224, 3), np.uint8)


def ours() -> tuple[Contenders, dict[str, float]]:
    """The step as a run takes it on this machine, and with `backbone.remat`."""
    work, backbone = dataclasses.replace(workload("cub"), method=configured("cub:vit_zsl")), random_backbone(VIT_B)
    method, model = work.method, work.method.model()
    features = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), backbone.shapes(224))
    head, optimizer = model.init(jax.random.key(0), features, work.class_attributes), make_optimizer(method.config)
    state = TrainState.create({"backbone": backbone.params, "model": head["params"]}, optimizer)

    def step(remat: bool, state: TrainState, batch: Any, context: Any, _: Any) -> Any:
        def loss_fn(params: Any, batch: Any) -> Any:
            features = backbone.apply(params["backbone"], batch.inputs, remat)
            outputs = model.apply({"params": params["model"]}, features, context.class_attributes)
            return method.loss(outputs, batch, context.seen)

        return train_step(state, batch, loss_fn, optimizer)

    calls, operations = {}, {}
    for name, remat in (("train ours_remat", True), ("train ours", backbone.needs_remat(*IMAGES.shape[:2]))):
        dispatcher = Dispatcher(functools.partial(step, remat), devices.compute_dtype("auto"))
        calls[name], operations["train"] = stepper(work, dispatcher, state, IMAGES)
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
