"""A run's records as a TensorBoard file."""

import io
import time
import uuid
from typing import Any


class Board:
    """Without TensorBoardX's thread and its own files, so that a bucket works and a full disk is an error."""

    def __init__(self, folder: Any) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        self._events = io.BytesIO()

    def add(self, record: dict[str, Any]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        scalars = {f"{record['stage']}/{key}": value for key, value in record.items() if isinstance(value, float)}
        summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]}
        event = Event(wall_time=time.time(), step=record.get("step", 0), summary=summary).SerializeToString()
        for part in (len(event).to_bytes(8, "little"), event):
            self._events.write(part + masked_crc32c(part).to_bytes(4, "little"))

    def flush(self) -> None:
        if self._events.tell():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(self._events.getvalue())
