"""The authors' model, imported from the user's own checkout of shiming-chen/TransZero_pp."""

import functools
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.benchmark.pytorch import Mode
from experiments.benchmark.timing import Contenders
from experiments.benchmark.workload import Workload, workload


@functools.cache
def _module(path: Path, device: str) -> Any:
    """A file of theirs, shimmed so that it runs without a GPU and on a current PyTorch."""
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    exec(compile(path.read_text().replace(".cuda()", f".to({device!r})"), path, "exec"), module.__dict__)
    if layer := getattr(module, "TransformerDecoderLayer", None):
        forward = layer.forward
        layer.forward = lambda self, target, memory, **_: forward(self, target, memory)
    return module


def build(folder: Path, work: Workload, device: str) -> Any:
    module, model, loss = _module(folder / "model_tzpp.py", device), work.method.config.model, work.method.config.loss
    settings = types.SimpleNamespace(
        dim_f=work.regions.shape[-1],
        dim_v=work.vectors.shape[-1],
        num_class=len(work.seen),
        normalize_V=model.normalize_vectors,
        tf_SAtt=model.self_attention,
        tf_ec_layer=model.encoder_layers,
        tf_dc_layer=model.decoder_layers,
        tf_heads=model.heads,
        tf_common_dim=model.width,
        tf_aux_embed=True,
        tf_dim_feedforward=model.ffn_width,
        tf_dropout=model.dropout,
        tf_v2s_init="normal_" if model.vat_init else "zeros_",
        weight_s2v=model.alpha,
        lambda_=loss.sc,
        lambda_reg=loss.ar,
    )
    arrays = work.class_attributes, work.vectors, work.seen.nonzero()[0], (~work.seen).nonzero()[0]
    return module.TransZeroPP(settings, *(torch.tensor(array, device=device) for array in arrays)).to(device)


def contenders(folder: Path, shapes: str, modes: dict[str, Mode]) -> Contenders:
    work, calls = workload(shapes), Contenders()
    for name, mode in modes.items():
        calls |= {f"{job} {name}": call for job, call in _calls(folder, work, mode).items()}
    return calls


def _calls(folder: Path, work: Workload, mode: Mode) -> Contenders:
    model = build(folder, work, mode.device)
    features = torch.tensor(work.regions, device=mode.device).permute(0, 3, 1, 2).contiguous()
    labels, forward = torch.tensor(work.labels, device=mode.device), mode.compiled(model)
    step = _stepper(model, forward, work, mode)

    def evaluate() -> Any:
        model.eval()
        with torch.no_grad(), mode.autocast():
            return forward(features)["pred"]

    return {"train": mode.repeated(lambda: step(features, labels)), "eval": mode.repeated(evaluate)}


def _stepper(model: Any, forward: Any, work: Workload, mode: Mode) -> Callable[[Any, Any], Any]:
    weights, train = work.method.config.loss, work.method.config.train
    rate, decay = train.learning_rate, train.weight_decay
    optimizer = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=mode.tuned or None)

    def step(features: Any, labels: Any) -> Any:
        model.train()
        optimizer.zero_grad()
        with mode.autocast():
            outputs = forward(features)
            avt, vat = (outputs[f"package_{name}"] | {"batch_label": labels} for name in ("s2v", "v2s"))
            on_attributes, on_logits = model.compute_contrastive_loss(avt, vat)
            total = model.compute_loss(avt)["loss"] + weights.vat * model.compute_loss(vat)["loss"]
            total = total + weights.f_scl * on_attributes + weights.p_scl * on_logits
        total.backward()
        optimizer.step()
        return total.detach()

    return step


def epoch(folder: Path, mode: Mode, labels: dict[str, np.ndarray]) -> Contenders:
    """An epoch of their script for CUB: batches of float32 features from the host's memory, then their scoring."""
    work, score = workload("cub"), _module(folder / "helper_func.py", mode.device).eval_zs_gzsl
    model, regions = build(folder, work, mode.device), torch.tensor(work.regions).permute(0, 3, 1, 2).contiguous()
    data = {
        part: {"resnet_features": regions[torch.arange(len(own)) % len(regions)], "labels": torch.tensor(own)}
        for part, own in labels.items()
    }
    loader = types.SimpleNamespace(data=data, seenclasses=model.seenclass, unseenclasses=model.unseenclass)
    step, count = _stepper(model, model, work, mode), len(labels["train_seen"])

    def run() -> None:
        for _ in range(count // len(regions)):
            rows = torch.randperm(count)[: len(regions)]
            step(*(x[rows].to(mode.device) for x in data["train_seen"].values()))
        score(loader, model, mode.device, batch_size=len(regions))

    return {"epoch shipped": run}
