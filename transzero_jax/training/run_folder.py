"""A run's folder: who may write in it, what it was started with, and its metrics."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from transzero_jax.config.defaults import base_config, flatten
from transzero_jax.errors import InputError, some
from transzero_jax.files import atomic, read_json, write_json
from transzero_jax.parallel import hosts
from transzero_jax.remote import Mirror, is_remote
from transzero_jax.training.provenance import provenance

FORMAT = 1
Record = dict[str, Any]
# Where the inputs lie may change between sittings. What they hold is checked by their fingerprint.
_MOVABLE = ("data.root", "data.table", "data.unlabelled", "backbone.name")
_VECTORS = ("data.attribute_vectors", "data.class_vectors")
_OWN = (
    *("config.json", "metrics.jsonl", "results.json", "report.html", "parameters.txt"),
    *("model", "checkpoints", "scores.safetensors", "validation.safetensors"),
)


class RunFolder:
    """`path` is the folder itself, or the local copy of one in a bucket."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        self._place, self._mirror = place, Mirror(str(place)) if is_remote(place) else None
        self.path = self._mirror.folder if self._mirror else Path(place).expanduser()
        self._stages: dict[str, list[Record]] = {}
        self._held = contextlib.ExitStack()
        self._board: Any = None

    def __str__(self) -> str:
        return str(self._place)

    def config(self) -> ConfigDict:
        """The run's config, with the defaults of any settings that are newer than the run."""
        self._started_with()
        config = base_config()
        config.update(read_json(self.path / "config.json"))
        return config

    def records(self) -> list[Record]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @hosts.by_writer
    def results(self) -> Record:
        return read_json(self.path / "results.json")

    def _started_with(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self} is not a run's folder: it has no run.json. Give the --workdir of a run.")
        return read_json(self.path / "run.json", FORMAT)

    @hosts.by_writer
    def open(self, config: ConfigDict, fingerprints: dict[str, str]) -> str:
        """Takes the folder until `close`, and says whether the run is "new", "begun" or "finished"."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._held.enter_context(filelock.FileLock(self.path / ".lock").acquire(blocking=False))
        except filelock.Timeout as error:
            raise InputError(f"{self} is in use by another run. Wait for it, or give another --workdir.") from error
        if self._mirror:
            self._mirror.pull()
        self._check(config, fingerprints)
        if self._mirror:
            self._mirror.claim()
        if (self.path / "results.json").exists() and self.config().train.epochs == config.train.epochs:
            return "finished"
        return "begun" if (self.path / "config.json").exists() else "new"

    def close(self) -> None:
        self._held.close()
        self._board = None

    def _check(self, config: ConfigDict, fingerprints: dict[str, str]) -> None:
        """Refuses a folder that holds anything but the same run, of as many epochs or fewer."""
        mend = "Give another --workdir, or delete this one."
        if not (self.path / "run.json").exists():
            if taken := [name for name in _OWN if (self.path / name).exists()]:
                raise InputError(f"{self} holds a {taken[0]} that is no run's, and would lose it. {mend}")
            return
        if (self.path / "config.json").exists():
            old, new = flatten(self.config().to_dict()), flatten(config.to_dict())
            free = {
                "name",
                "backbone.remat",
                *_MOVABLE,
                *(key for key in _VECTORS if Path(new[key]).name == Path(old[key]).name),
            }
            free |= {"train.epochs"} if new["train.epochs"] > old["train.epochs"] else set()
            if changed := [key for key in new if new[key] != old[key] and key not in free]:
                differences = some(f"{key}={old[key]} (now {new[key]})" for key in changed)
                raise InputError(f"{self} holds a run with {differences}. {mend}")
        if any(self._started_with().get(key, digest) != digest for key, digest in fingerprints.items()):
            raise InputError(f"{self} holds a run on other photos, attributes or backbone weights. {mend}")

    @hosts.by_writer
    def start(self, config: ConfigDict, fingerprints: dict[str, str], split: Record) -> None:
        write_json(self.path / "run.json", {"format": FORMAT, **fingerprints, "split": split} | provenance())
        for name in ("results.json", "report.html"):  # they stand only for a finished run
            (self.path / name).unlink(missing_ok=True)
        self.publish()
        stored = config.to_dict()
        for section, key in (name.split(".") for name in _MOVABLE + _VECTORS):
            if (value := stored[section][key]) and Path(value).expanduser().exists():
                stored[section][key] = str(Path(value).expanduser().absolute())
        write_json(self.path / "config.json", stored)
        self.publish()

    def log(self, stage: str, history: list[Record]) -> None:
        """Rewrites metrics.jsonl whole, so that a resumed run repeats no line, and tells TensorBoard what is new."""
        if not hosts.is_writer():
            return
        for record in history[len(self._stages.get(stage, history)) :]:
            self._plot(record)
        self._stages[stage] = list(history)
        with atomic(self.path / "metrics.jsonl") as partial:
            partial.write_text("".join(json.dumps(r) + "\n" for records in self._stages.values() for r in records))

    def _plot(self, record: Record) -> None:
        """Without TensorBoardX's background thread, so that a full disk is an error here."""
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        if not self._board:
            (self.path / "tensorboard").mkdir(exist_ok=True)
            self._board = EventsWriter(str(self.path / "tensorboard/events"))
            self._held.callback(self._board.close)
        values = [
            {"tag": f"{record['stage']}/{k}", "simple_value": v} for k, v in record.items() if isinstance(v, float)
        ]
        self._board.write_event(Event(wall_time=time.time(), step=record["step"], summary={"value": values}))
        self._board.flush()

    def finish(self, results: Record, params: Any) -> None:
        from clu import parameter_overview

        with atomic(self.path / "parameters.txt") as partial:
            partial.write_text(parameter_overview.get_parameter_overview(params, include_stats=False) + "\n")
        write_json(self.path / "results.json", results)
        self.publish()

    def publish(self) -> None:
        """Sends what is new to the bucket, if the folder is in one."""
        if self._mirror:
            self._mirror.push()
