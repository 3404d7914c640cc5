"""Extraction and ViT-ZSL's fine-tuning step, beside the same networks in PyTorch's transformers."""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from experiments.benchmark.ours import stepper
from experiments.benchmark.timing import Contenders, Row, apart, interleave, ratios
from experiments.benchmark.workload import Workload, workload
from transzero_jax.backbones import load_backbone
from transzero_jax.config import with_variants
from transzero_jax.data.cache import FeatureCache
from transzero_jax.data.images import load_pixels
from transzero_jax.data.streams import THREADS, chunks, prefetch
from transzero_jax.models import ViTZSL
from transzero_jax.training.step import Numbers, State, descend

EXTRACTED = {"microsoft/resnet-50": 448, "facebook/dinov2-base": 224, "facebook/dinov2-small": 224}
TUNED_VIT, TUNED_BATCH = "google/vit-base-patch16-224-in21k", 16
IMAGES = np.random.default_rng(0).integers(0, 255, (TUNED_BATCH, 224, 224, 3), np.uint8)


def write_photos(folder: Path, count: int) -> list[Path]:
    """JPEGs of CUB's usual size."""
    photos, rng = [folder / f"{i}.jpg" for i in range(count)], np.random.default_rng(0)
    for photo in photos:
        Image.fromarray(rng.integers(0, 255, (60, 80, 3), np.uint8)).resize((500, 375)).save(photo, quality=90)
    return photos


def extraction(device: str, has_bf16: bool, rounds: int) -> Row:
    """From JPEG files to half-precision files. Both sides decode with Pillow, in threads."""
    row: Row = {}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRANSZERO_CACHE=folder):
        photos = write_photos(Path(folder), 32 if device == "cpu" else 1024)
        for name, size in EXTRACTED.items():
            backbone, job = load_backbone(name, "auto"), name.partition("/")[2]

            def ours(backbone: Any = backbone, size: int = size) -> None:
                shutil.rmtree(Path(folder, "features"), ignore_errors=True)
                FeatureCache(photos, backbone, size).fill()

            with apart(_extractors, name, size, photos, device, has_bf16) as peers:
                calls = {f"{job} {mode}": call for mode, call in {"ours": ours, **peers}.items()}
                seconds = interleave(calls, rounds)
            row |= {f"{key} photos/s": len(photos) / seconds[f"{key} s"] for key in calls} | ratios(seconds, job)
    return row


def _extractors(name: str, size: int, photos: list[Path], device: str, has_bf16: bool) -> Contenders:
    modes = ["shipped", "bf16"][: 1 + has_bf16]
    return {mode: _extractor(name, size, photos, device, mode == "bf16") for mode in modes}


def _extractor(name: str, size: int, photos: list[Path], device: str, bf16: bool) -> Callable[[], None]:
    options = {"dtype": torch.bfloat16, "memory_format": torch.channels_last} if bf16 else {"dtype": torch.float32}
    model = transformers.AutoModel.from_pretrained(name).eval().to(device, **options)

    def extract() -> None:
        batches = chunks(photos, 8 if device == "cpu" else 64)
        decoded = prefetch(lambda batch: np.stack([load_pixels(photo, size) for photo in batch]), batches, THREADS)
        for batch, pixels in zip(batches, decoded, strict=True):
            x = ((torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225).contiguous()
            with torch.inference_mode():
                features = model(x.to(**options)).last_hidden_state.half().cpu().numpy()
            for photo, regions in zip(batch, features, strict=True):
                photo.with_suffix(".f16").write_bytes(regions.tobytes())

    return extract


def vit_zsl() -> tuple[Contenders, dict[str, float]]:
    """The shipped recipe's step, which recomputes each block to save memory, and the same without that."""
    work, backbone, model = workload("cub"), load_backbone(TUNED_VIT), ViTZSL()
    with_variants(work.config, "vit_zsl")
    features = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), backbone.shapes(224))
    head = model.init(jax.random.key(0), features, work.class_attributes)["params"]
    params = {"backbone": backbone.params, "model": head}
    state = State(np.int32(0), params, Numbers.of(work.config).optimizer.init(params))

    def forward(remat: bool, params: Any, _: Any, images: Any, attributes: Any, key: Any) -> Any:
        return model.apply({"params": params["model"]}, backbone.apply(params["backbone"], images, remat), attributes)

    calls, operations = {}, {}
    for name, remat in (("train ours_no_remat", False), ("train ours", True)):
        step = functools.partial(descend, functools.partial(forward, remat))
        calls[name], operations["train"] = stepper(work, step, state, IMAGES, "auto")
    return calls, operations


def tuners(device: str, modes: dict[str, tuple[bool, bool]]) -> Contenders:
    return {f"train {name}": _tuner(workload("cub"), device, *mode) for name, mode in modes.items()}


def _tuner(work: Workload, device: str, bf16: bool, compiled: bool) -> Callable[[], float]:
    """As the notebook runs it, attention is not fused. Tuned, it is, and so is Adam."""
    tuned = bf16 or compiled
    options = {"add_pooling_layer": False, "attn_implementation": "sdpa" if tuned else "eager"}
    vit = transformers.ViTModel.from_pretrained(TUNED_VIT, **options).to(device).train()
    head = torch.nn.Linear(vit.config.hidden_size, len(work.vectors), bias=False).to(device)
    optimizer = torch.optim.Adam([*vit.parameters(), *head.parameters()], 1e-5, weight_decay=1e-4, fused=tuned or None)
    forward, x = torch.compile(vit) if compiled else vit, torch.tensor(IMAGES, device=device).permute(0, 3, 1, 2) / 255
    targets = torch.tensor(work.class_attributes[work.labels[: len(x)]], device=device)

    def train() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, bf16):
            loss = torch.nn.functional.mse_loss(head(forward(x).last_hidden_state[:, 0]), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return train
