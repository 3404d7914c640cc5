"""A run's folder: who may write in it, what it was started with, and its metrics."""

import contextlib
import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from transzero_jax.config.defaults import base_config, flatten
from transzero_jax.errors import InputError, some
from transzero_jax.files import atomic, read_json, write_json

FORMAT = 1
Record = dict[str, Any]
# Where the inputs lie may change between sittings. What they hold is checked by their fingerprint.
_MOVABLE = ("name", "data.root", "data.table", "backbone.name")
_OWN = ("config.json", "metrics.jsonl", "results.json", "report.html", "model", "checkpoints", "scores.safetensors")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stages: dict[str, list[Record]] = {}
        self._board: Any = None

    def config(self) -> ConfigDict:
        """The run's config, with the defaults of any settings that are newer than the run."""
        self._started_with()
        config = base_config()
        config.update(read_json(self.path / "config.json"))
        return config

    def records(self) -> list[Record]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    def _started_with(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run's folder: it has no run.json. Give the --workdir of a run.")
        return read_json(self.path / "run.json", FORMAT)

    def check(self, config: ConfigDict, fingerprint: str) -> None:
        """Refuses a folder that holds anything but the same run, of as many epochs or fewer."""
        mend = "Give another --workdir, or delete this one."
        if not (self.path / "run.json").exists():
            if taken := [name for name in _OWN if (self.path / name).exists()]:
                raise InputError(f"{self.path} holds a {taken[0]} that is no run's, and would lose it. {mend}")
            return
        if (self.path / "config.json").exists():
            old, new = flatten(self.config().to_dict()), flatten(config.to_dict())
            longer = new["train.epochs"] > old["train.epochs"]
            changed = [
                k for k in new if new[k] != old[k] and k not in _MOVABLE and not (k == "train.epochs" and longer)
            ]
            if changed:
                differences = some(f"{key}={old[key]} (now {new[key]})" for key in changed)
                raise InputError(f"{self.path} holds a run with {differences}. {mend}")
        if self._started_with()["inputs"] != fingerprint:
            raise InputError(f"{self.path} holds a run on other photos, attributes or backbone weights. {mend}")

    def finished(self, config: ConfigDict) -> bool:
        return (self.path / "results.json").exists() and self.config().train.epochs == config.train.epochs

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(
                f"{self.path} is in use by another run. Wait for it, or give another --workdir."
            ) from error
        with lock:
            try:
                yield
            finally:
                if self._board:
                    self._board.close()

    def start(self, config: ConfigDict, fingerprint: str) -> None:
        from transzero_jax import __version__

        versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "pillow")}
        started = {"format": FORMAT, "inputs": fingerprint, "versions": {"transzero_jax": __version__} | versions}
        write_json(self.path / "run.json", started)
        for name in ("results.json", "report.html"):  # they stand only for a finished run
            (self.path / name).unlink(missing_ok=True)
        stored = config.to_dict()
        for section, key in (("data", "root"), ("data", "table"), ("backbone", "name")):
            if (value := stored[section][key]) and Path(value).exists():
                stored[section][key] = str(Path(value).absolute())
        write_json(self.path / "config.json", stored)

    def log(self, stage: str, history: list[Record]) -> None:
        """Rewrites metrics.jsonl whole, so that a resumed run repeats no line, and tells TensorBoard what is new."""
        from tensorboardX import SummaryWriter

        self._board = self._board or SummaryWriter(str(self.path / "tensorboard"))
        for record in history[len(self._stages.get(stage, history)) :]:
            for name, value in record.items():
                if isinstance(value, float):
                    self._board.add_scalar(f"{stage}/{name}", value, record["step"])
        self._stages[stage] = list(history)
        with atomic(self.path / "metrics.jsonl") as partial:
            partial.write_text("".join(json.dumps(r) + "\n" for records in self._stages.values() for r in records))
