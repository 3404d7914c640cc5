"""The commands as users call them, each in a new process, on the demo's drawn birds."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import transzero_jax as tz
from experiments.benchmark.timing import Row, apart, interleave, watch
from transzero_jax.data.photos import photos_in
from transzero_jax.data.sources.demo import demo_folder
from transzero_jax.nn import cpu
from transzero_jax.parallel import devices

COMMAND = ("-c", "from transzero_jax.cli import main; exit(main())")


def commands(counts: list[int]) -> Row:
    """The caches of features and of compiled programs start empty. That of pretrained weights is the user's."""
    birds = demo_folder()
    with tempfile.TemporaryDirectory() as name:
        folder, row = Path(name), Row()

        def time(label: str, *arguments: object) -> None:
            row.update(watch(label, [*COMMAND, *arguments, "--quiet"], TRANSZERO_CACHE=str(folder / "cache")))

        for seen in sorted((birds / "images").iterdir())[:40]:
            shutil.copytree(seen, folder / "photos" / seen.name, ignore=shutil.ignore_patterns("[5-9].jpg"))
        run, photos = folder / "run", photos_in(birds / "images")
        time("--help", "--help")
        time("demo", "train", "--config=demo", "--workdir", folder / "demo")
        time("fit on 200 photos", "fit", folder / "photos", "--attributes", birds / "classes.csv", "--workdir", run)
        time("report", "report", run)
        time("predict 1, compiling", "predict", run, photos[0])
        for count in counts:
            (many := folder / f"{count} photos").mkdir()
            for i in range(count):
                (many / f"{i}.jpg").write_bytes(photos[i % len(photos)].read_bytes())
            time(f"predict {count}", "predict", run, many)
        if cpu.active():
            row["openvino's backbones s a photo"] = peer = _openvino(run, folder / "peer", photos[:64])
            row["predict_vs_openvino"] = peer * max(counts) / row[f"predict {max(counts)} s"]
    return row


def _openvino(run: Path, folder: Path, photos: list[Any]) -> float:
    """Its seconds for a photo, once it is warm, in the model's backbones alone. Ours are those of the whole command."""
    from experiments.benchmark.extraction import in_openvino

    folder.mkdir()
    copies, seconds = [shutil.copyfile(photo, folder / f"{i}.jpg") for i, photo in enumerate(photos)], 0.0
    for backbone, size in tz.load(run).backbones:
        with apart(in_openvino, backbone.name, size, copies, devices.compute_dtype("auto") == "bfloat16") as calls:
            seconds += min(interleave(calls, 3, len(copies)).values())
    return seconds
