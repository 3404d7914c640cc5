"""A run's folder, on a disk or in a bucket: who may write in it, what it was started with, and its metrics."""

import contextlib
import json
import shutil
import time
import uuid
from pathlib import Path
from typing import Any

from transzero_jax import files
from transzero_jax.config.settings import Flat, nest, used
from transzero_jax.errors import InputError, some
from transzero_jax.parallel import hosts
from transzero_jax.runs import formats
from transzero_jax.runs.board import Board
from transzero_jax.runs.checkpoints import Checkpoints
from transzero_jax.runs.provenance import provenance

Record = dict[str, Any]
# Where the inputs lie may change between sittings. What they hold is checked by their fingerprint.
MOVABLE = ("data.root", "data.table", "data.unlabelled", "backbone.name", "blend.backbone")
VECTORS = ("data.attribute_vectors", "data.class_vectors")
_OWN = (
    *("config.json", "metrics.jsonl", "results.json", "report.html", "parameters.txt"),
    *("model", "checkpoints", "scores.safetensors", "validation.safetensors"),
)
_ELSEWHERE = "Give another --workdir."


class RunFolder:
    """A bucket has no locks, and a pre-empted run could not free one. So there the newest run owns the
    folder, and an older one stops before it writes anything more."""

    def __init__(self, place: files.PathLike) -> None:
        self.path, self._remote = files.locate(place), files.is_remote(place)
        self._stages: dict[str, list[Record]] = {}
        self._checkpoints: dict[str, Checkpoints] = {}
        self._held, self._token, self._written = contextlib.ExitStack(), uuid.uuid4().hex, 0.0
        self._id = self._token  # the same in all sittings of a run
        self._board = Board(self.path / "tensorboard")

    def __str__(self) -> str:
        return str(self.path)

    def started_with(self) -> Record:
        if not (self.path / "run.json").exists():
            raise InputError(f"{self} is not a run's folder: it has no run.json. Give the --workdir of a run.")
        return formats.read_versioned(self.path / "run.json")

    def is_begun(self) -> bool:
        return (self.path / "run.json").exists() and (self.path / "config.json").exists()

    def is_finished(self) -> bool:
        return (self.path / "results.json").exists()

    def settings(self) -> Flat:
        self.started_with()
        return formats.run_settings(files.read_json(self.path / "config.json"))

    def records(self) -> list[Record]:
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @hosts.by_writer
    def results(self) -> Record:
        return files.read_json(self.path / "results.json")

    @hosts.by_writer
    def settle(self, flat: Flat) -> tuple[Flat, str | None]:
        """The settings to run under, and the backbone's revision: those that the run began with, if it has.

        It refuses a folder that holds anything but the same run, of as many epochs or fewer.
        """
        if (self.path / "model.json").exists() and not self.is_begun():
            raise InputError(f"{self} holds an exported model, which a run would hide. {_ELSEWHERE}")
        files.keep_foreign(self.path / "run.json", b'"transzero_jax"', _ELSEWHERE)
        if not (self.path / "run.json").exists() and (taken := [n for n in _OWN if (self.path / n).exists()]):
            raise InputError(f"{self} holds a {taken[0]} that is no run's, and would lose it. {_ELSEWHERE}")
        if not self.is_begun():
            return flat, None
        old, started = self.settings(), self.started_with()
        free = {"name", "backbone.remat", *MOVABLE, *(k for k in VECTORS if Path(flat[k]).name == Path(old[k]).name)}
        if flat["train.epochs"] > old["train.epochs"]:
            free.add("train.epochs")
        excused = formats.CHANGED_DEFAULTS if started.get("first_format", 1) == 1 else set()
        changes = [(key, old[key], now) for key, now in used(flat).items() if key in old and key not in free]
        if changed := [f"{k}={was} (now {now})" for k, was, now in changes if _differ(k, was, now, excused)]:
            raise InputError(
                f"{self} holds a run with {some(changed)}. Repeat those settings, or give another --workdir."
            )
        pinned = started.get("backbone") if old["backbone.name"] == flat["backbone.name"] else None
        return old | {key: flat[key] for key in free}, pinned

    @hosts.by_writer
    def open(self, flat: Flat, fingerprints: dict[str, str]) -> str:
        """Takes the folder until `close`, and says whether the run is "new", "begun" or "finished"."""
        if not self._remote:
            import filelock

            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._held.enter_context(filelock.FileLock(self.path / ".lock").acquire(blocking=False))
            except filelock.Timeout as error:
                raise InputError(f"{self} is in use by another run. Wait for it, or give another --workdir.") from error
        self.settle(flat)
        if not self.is_begun():
            return "new"
        if changed := self.changed(fingerprints):
            raise InputError(f"{self} holds a run {changed}. {_ELSEWHERE}")
        finished = self.is_finished() and self.settings()["train.epochs"] == flat["train.epochs"]
        return "finished" if finished else "begun"

    def changed(self, fingerprints: dict[str, str]) -> str | None:
        """What the run began with that these fingerprints are not of."""
        started = {"optimizer": ""} | self.started_with()
        for key in (key for key, digest in fingerprints.items() if started.get(key, digest) != digest):
            return "with another optimiser" if key == "optimizer" else "on other photos, attributes or backbone weights"
        return None

    def close(self) -> None:
        """Waits for the saves that are under way, and frees the folder."""
        with self._held:
            for checkpoints in self._checkpoints.values():
                self._held.callback(checkpoints.wait)

    @hosts.by_writer
    def start(self, flat: Flat, facts: Record) -> None:
        """Records the settings, and `facts` such as the fingerprints."""
        if self._remote:
            files.write_bytes(self.path / ".owner", self._token.encode())
        before: Record = self.started_with() if self.is_begun() else {"format": formats.FORMAT}
        self._id = before.get("id", self._token)
        own = {"format": formats.FORMAT, "first_format": before.get("first_format", before["format"]), "id": self._id}
        files.write_json(self.path / "run.json", own | facts | provenance())
        for path in (self.path / "report.html", self.path / "results.json"):  # they stand only for a finished run
            if path.exists():
                path.unlink()
        paths = {key: Path(flat[key]).expanduser() for key in MOVABLE + VECTORS if flat[key] not in ("", "none")}
        absolute = {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
        files.write_json(self.path / "config.json", nest(flat | absolute))

    def guard(self) -> None:
        """Comes before writing."""
        if self._remote and (self.path / ".owner").read_text() != self._token:
            raise InputError(f"{self} was taken over by a newer run. Let that one finish.")

    def checkpoints(self, stage: str) -> Checkpoints:
        folder = self.path / "checkpoints" / stage
        local = self._staging() / stage if self._remote else folder
        return self._checkpoints.setdefault(stage, Checkpoints(folder, local, self.guard))

    def _staging(self) -> Path:
        return files.cache_home() / "checkpoints" / self._id

    def log(self, stage: str, history: list[Record]) -> None:
        """Rewrites metrics.jsonl whole, so that a resumed run repeats no line, and tells TensorBoard what is new."""
        if hosts.is_writer():
            for record in history[len(self._stages.get(stage, history)) :]:
                self._board.add(record)
            self._stages[stage] = list(history)
            if not self._remote or time.monotonic() > self._written + 30:  # a bucket limits an object's writes
                self._flush()

    def _flush(self) -> None:
        self.guard()
        lines = (json.dumps(record) + "\n" for records in self._stages.values() for record in records)
        files.write_bytes(self.path / "metrics.jsonl", "".join(lines).encode())
        self._board.flush()
        self._written = time.monotonic()

    def finish(self, results: Record, params: Any) -> None:
        """Writes results.json, which ends the run, last."""
        from clu import parameter_overview

        for checkpoints in self._checkpoints.values():
            checkpoints.wait()
        self._flush()
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        files.write_bytes(self.path / "parameters.txt", f"{overview}\n".encode())
        files.write_json(self.path / "results.json", results)
        if self._remote:
            shutil.rmtree(self._staging(), ignore_errors=True)


def _differ(key: str, was: Any, now: Any, excused: set[Any]) -> bool:
    """A tuple comes back from JSON as a list."""
    return json.loads(json.dumps(now)) != was and not any(change == (key, was, now) for change in excused)
