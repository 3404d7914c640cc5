"""The authors' model, imported from the user's own checkout of shiming-chen/TransZero_pp."""

import sys
import types
from pathlib import Path
from typing import Any

import torch

from experiments.benchmark.timing import Contenders
from experiments.benchmark.workload import Workload, workload


def import_peer(folder: Path, device: str) -> Any:
    """Their module, shimmed so that it runs without a GPU and on a current PyTorch."""
    path = folder / "model_tzpp.py"
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    exec(compile(path.read_text().replace(".cuda()", f".to({device!r})"), path, "exec"), module.__dict__)
    forward = module.TransformerDecoderLayer.forward
    module.TransformerDecoderLayer.forward = lambda self, target, memory, **_: forward(self, target, memory)
    return module


def build(module: Any, work: Workload, device: str) -> Any:
    model, loss = work.config.model, work.config.loss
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


def contenders(folder: Path, shapes: str, device: str, modes: dict[str, tuple[bool, bool]]) -> Contenders:
    module, work = import_peer(folder, device), workload(shapes)
    calls = {name: _calls(build(module, work, device), work, device, *mode) for name, mode in modes.items()}
    return {f"{job} {name}": call for name in calls for job, call in calls[name].items()}


def _calls(model: Any, work: Workload, device: str, bf16: bool, compiled: bool) -> Contenders:
    weights = work.config.loss
    features = torch.tensor(work.regions, device=device).permute(0, 3, 1, 2).contiguous()
    labels = torch.tensor(work.labels, device=device)
    optimizer = torch.optim.Adam(model.parameters(), work.config.train.learning_rate, weight_decay=1e-4)
    forward = torch.compile(model) if compiled else model

    def train() -> float:
        model.train()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, bf16):
            outputs = forward(features)
            avt, vat = (outputs[f"package_{name}"] | {"batch_label": labels} for name in ("s2v", "v2s"))
            on_attributes, on_logits = model.compute_contrastive_loss(avt, vat)
            total = model.compute_loss(avt)["loss"] + weights.vat * model.compute_loss(vat)["loss"]
            total = total + weights.f_scl * on_attributes + weights.p_scl * on_logits
        total.backward()
        optimizer.step()
        return total.item()

    def evaluate() -> Any:
        model.eval()
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, bf16):
            return forward(features)["pred"].cpu()

    return {"train": train, "eval": evaluate}
