"""Extraction from JPEG files to half-precision files, beside the same networks in PyTorch's transformers."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

from experiments.benchmark.pytorch import Mode
from experiments.benchmark.timing import Contenders, Row, apart, interleave, ratios
from transzero_jax.backbones import load_backbone
from transzero_jax.data.images import load_pixels
from transzero_jax.parallel.threads import THREADS, chunks, prefetch
from transzero_jax.pipeline.cache import FeatureCache

EXTRACTED = {"microsoft/resnet-50": 448, "facebook/dinov2-base": 224, "facebook/dinov2-small": 224}


def write_photos(folder: Path, count: int) -> list[Path]:
    """JPEGs of CUB's usual size."""
    photos, rng = [folder / f"{i}.jpg" for i in range(count)], np.random.default_rng(0)
    for photo in photos:
        Image.fromarray(rng.integers(0, 255, (60, 80, 3), np.uint8)).resize((500, 375)).save(photo, quality=90)
    return photos


def extraction(modes: dict[str, Mode], rounds: int) -> Row:
    """Both sides decode with Pillow, in threads."""
    row, device = Row(), modes["shipped"].device
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRANSZERO_CACHE=folder):
        photos = write_photos(Path(folder), 64 if device == "cpu" else 1024)
        for name, size in EXTRACTED.items():
            backbone, job = load_backbone(name, "auto"), name.partition("/")[2]

            def ours(backbone: Any = backbone, size: int = size) -> None:
                shutil.rmtree(Path(folder, "features"), ignore_errors=True)
                FeatureCache(photos, backbone, size).fill()

            with apart(_extractors, name, size, photos, modes) as peers:
                calls = {f"{job} {mode}": call for mode, call in {"ours": ours, **peers}.items()}
                seconds = interleave(calls, rounds)
            row |= {f"{key} photos/s": len(photos) / seconds[f"{key} s"] for key in calls} | ratios(seconds, job)
    return row


def _extractors(name: str, size: int, photos: list[Path], modes: dict[str, Mode]) -> Contenders:
    return {key: _extractor(name, size, photos, m.device, m.bf16) for key, m in modes.items() if not m.compiler}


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
