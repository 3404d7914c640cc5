"""Extraction from JPEG files to half-precision files, beside transformers' networks in PyTorch and OpenVINO."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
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
from transzero_jax.config.settings import SIGLIP
from transzero_jax.data.images import load_pixels
from transzero_jax.parallel.threads import THREADS, chunks, prefetch
from transzero_jax.pipeline.cache import FeatureCache, extraction_batch

DEFAULTS = {"facebook/dinov2-base": 224, SIGLIP: 224}  # `fit`'s, which extraction_vs_fastest is of
MORE = {"facebook/dinov2-small": 224, "microsoft/resnet-50": 448}


def write_photos(folder: Path, count: int) -> list[Path]:
    """JPEGs of CUB's usual size."""
    photos, rng = [folder / f"{i}.jpg" for i in range(count)], np.random.default_rng(0)
    for photo in photos:
        Image.fromarray(rng.integers(0, 255, (60, 80, 3), np.uint8)).resize((500, 375)).save(photo, quality=90)
    return photos


def extraction(modes: dict[str, Mode], rounds: int, more: bool) -> Row:
    """All sides decode with Pillow, in threads. "Tuned" is PyTorch's best, and "fastest" any peer's."""
    row, device = Row(), modes["shipped"].device
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRANSZERO_CACHE=folder):
        photos = write_photos(Path(folder), 32 if device == "cpu" else 1024)
        for name, size in (DEFAULTS | MORE if more else DEFAULTS).items():
            backbone, job = load_backbone(name, "auto"), Path(name).name

            def ours(backbone: Any = backbone, size: int = size) -> None:
                shutil.rmtree(Path(folder, "features"), ignore_errors=True)
                FeatureCache(photos, backbone, size).fill()

            with apart(_extractors, name, size, photos, modes) as peers:
                calls = {f"{job} {mode}": call for mode, call in {"ours": ours, **peers}.items()}
                seconds = interleave(calls, rounds)
            row |= {f"{key} photos/s": len(photos) / seconds[f"{key} s"] for key in calls}
            row |= ratios({key: value for key, value in seconds.items() if "openvino" not in key}, job)
            row[f"{job}_vs_fastest"] = min(seconds[f"{job} {peer} s"] for peer in peers) / seconds[f"{job} ours s"]
    return row | {"extraction_vs_fastest": min(row[f"{Path(name).name}_vs_fastest"] for name in DEFAULTS)}


class Tower(torch.nn.Module):
    """From uint8 photos [B,S,S,3] to the regions and the pooled vector."""

    def __init__(self, name: str) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(name)
        self.model = getattr(model, "vision_model", model)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Any) -> tuple[Any, Any]:
        x = (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        outputs = self.model(x.to(next(self.parameters()).dtype))
        return outputs.last_hidden_state, outputs.pooler_output


def _extractors(name: str, size: int, photos: list[Path], modes: dict[str, Mode]) -> Contenders:
    calls = {key: _pytorch(name, size, photos, mode) for key, mode in modes.items() if not mode.compiler}
    return calls | (in_openvino(name, size, photos, "bf16" in modes) if modes["shipped"].device == "cpu" else {})


def _decoded(photos: list[Path], size: int, batch_size: int) -> Iterator[tuple[list[Path], np.ndarray]]:
    def decode(batch: list[Path]) -> tuple[list[Path], np.ndarray]:
        return batch, np.stack([load_pixels(photo, size) for photo in batch])

    return prefetch(decode, chunks(photos, batch_size), THREADS)


def _write(photos: list[Path], features: Any) -> None:
    for photo, *parts in zip(photos, *features, strict=True):
        photo.with_suffix(".f16").write_bytes(b"".join(part.tobytes() for part in parts))


def _pytorch(name: str, size: int, photos: list[Path], mode: Mode) -> Callable[[], None]:
    tuned = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
    tower = Tower(name).to(mode.device, **tuned if mode.bf16 else {"dtype": torch.float32})

    def extract() -> None:
        for batch, pixels in _decoded(photos, size, extraction_batch(size)):
            with torch.inference_mode():
                _write(batch, [x.half().cpu().numpy() for x in tower(torch.from_numpy(pixels).to(mode.device))])

    return extract


def in_openvino(name: str, size: int, photos: list[Path], bf16: bool) -> Contenders:
    """At our precision, under each of its two tunings, with as many requests under way as it asks for."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it would report its use
    import openvino

    example = torch.zeros((extraction_batch(size), size, size, 3), dtype=torch.uint8)
    exported = torch.export.export(Tower(name).float(), (example,))
    steps = openvino.preprocess.PrePostProcessor(openvino.convert_model(exported, input=list(example.shape)))
    for i in range(2):
        steps.output(i).tensor().set_element_type(openvino.Type.f16)
    model = steps.build()

    def extractor(hint: str) -> Callable[[], None]:
        settings = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
        requests = openvino.AsyncInferQueue(openvino.compile_model(model, "CPU", settings))
        requests.set_callback(lambda request, batch: _write(batch, [x.data for x in request.output_tensors]))

        def extract() -> None:
            for batch, pixels in _decoded(photos, size, extraction_batch(size)):
                requests.start_async(pixels, batch)
            requests.wait_all()

        return extract

    return {f"openvino-{hint.lower()}": extractor(hint) for hint in ("LATENCY", "THROUGHPUT")}
