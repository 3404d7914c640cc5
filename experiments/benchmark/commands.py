"""The features as users call them, on the demo's drawn birds: each command in a new process, and again from Python."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import transzero_jax as tz
from experiments.benchmark.timing import Contenders, Row, apart, interleave, watch
from transzero_jax.data.photos import photos_in
from transzero_jax.data.sources.demo import demo_folder
from transzero_jax.nn import cpu
from transzero_jax.parallel import devices
from transzero_jax.pipeline.cache import extraction_batch

SMALL = ("--config.backbone.name=facebook/dinov2-small", "--config.blend.backbone=none")


class Desk:
    """A folder with 5 photos of each of 40 birds, and of 10 more. Its caches of features and programs start empty."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.row, self.table = folder, Row(), demo_folder() / "classes.csv"
        self.photos = photos_in(demo_folder() / "images")
        for i, bird in enumerate(sorted((demo_folder() / "images").iterdir())[:50]):
            part = folder / ("photos" if i < 40 else "more")
            shutil.copytree(bird, part / bird.name, ignore=shutil.ignore_patterns("[5-9].jpg"))

    def time(self, label: str, *arguments: object) -> None:
        command = ["-m", "transzero_jax.cli", *arguments, "--quiet"]
        self.row |= watch(label, command, TRANSZERO_CACHE=str(self.folder / "cache"))

    def fit(self, *settings: str) -> Path:
        photos, run = self.folder / "photos", self.folder / "run"
        self.time("fit on 200 photos", "fit", photos, "--attributes", self.table, "--workdir", run, *settings)
        return run

    def copies(self, count: int) -> Path:
        (many := self.folder / f"{count} photos").mkdir(exist_ok=True)
        for i in range(count):
            (many / f"{i}.jpg").write_bytes(self.photos[i % len(self.photos)].read_bytes())
        return many


def commands() -> Row:
    """With `fit`'s default backbones."""
    with tempfile.TemporaryDirectory() as name:
        desk, folder = Desk(Path(name)), Path(name)
        time, photo, more = desk.time, desk.photos[0], folder / "more"
        time("--help", "--help")
        time("inspect", "inspect", folder / "photos", "--attributes", desk.table)
        time("demo", "train", "--config=demo", "--workdir", folder / "demo")
        (folder / "four.py").write_text("SEEDS = range(4); TRIALS = [{}]")
        time("the demo with 4 seeds", "sweep", folder / "four.py", "--config=demo", "--workdir", folder / "sweep")
        run = desk.fit()
        time("report", "report", run)
        time("add 50 photos", "add", run, "--photos", more, "--workdir", folder / "grown")
        for command, *options in (["predict"], ["describe"], ["explain", "--output", folder / "why.png"]):
            for label in (f"{command} 1, compiling", f"{command} 1"):
                time(label, command, run, photo, *options)
        time("predict 50", "predict", run, more)
        model = tz.load(run)

        def add() -> None:
            with mock.patch.dict(os.environ, TRANSZERO_CACHE=tempfile.mkdtemp(dir=folder)):
                model.add(photos=more)

        calls: Contenders = {
            "predict 1": lambda: model.predict(photo),
            "describe 1": lambda: model.describe(photo),
            "explain 1": lambda: model.explain(photo),
            "predict 50": lambda: model.predict(more),
            "add 50 photos": add,
        }
        return desk.row | {f"Python, {key}": value for key, value in interleave(calls, 1).items()}


def predict(counts: list[int]) -> Row:
    """With a model of DINOv2-S alone, beside that backbone's bare forward pass: ours, and OpenVINO's."""
    with tempfile.TemporaryDirectory() as name:
        desk = Desk(Path(name))
        run = desk.fit(*SMALL)
        ((backbone, size),) = tz.load(run).backbones
        pixels = np.random.default_rng(0).integers(0, 255, (extraction_batch(size), size, size, 3), np.uint8)

        def bare() -> float:
            return interleave({"": lambda: [backbone.extract(pixels) for _ in range(10)]}, 5, 10 * len(pixels))[" s"]

        for count in (1, 16):
            desk.time(f"predict {count}, compiling", "predict", run, *desk.photos[:count])
        before = bare()
        for count in counts:
            desk.time(f"predict {count}", "predict", run, desk.copies(count))
        each, row = desk.row[f"predict {max(counts)} s"] / max(counts), desk.row
        row["bare backbone s a photo"] = (before + bare()) / 2  # on both sides, since a machine's speed drifts
        row["predict_vs_bare"] = each / row["bare backbone s a photo"]
        if cpu.active():
            from experiments.benchmark.extraction import in_openvino

            photos, bf16 = photos_in(desk.copies(64)), devices.compute_dtype("auto") == "bfloat16"
            with apart(in_openvino, backbone.name, size, photos, bf16) as calls:
                row["predict_vs_openvino"] = min(interleave(calls, 3, len(photos)).values()) / each
        return row
