"""A run's records as a TensorBoard file.

It is written here because the libraries that write one also import PyTorch or TensorFlow where those are
installed, which takes longer than a small run.
"""

import struct
import time
import uuid
from typing import Any


class Board:
    def __init__(self, folder: Any) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        self._events = b""

    def add(self, record: dict[str, Any]) -> None:
        """Appends a TFRecord of the protocol buffer Event{wall_time, step, Summary{Value{tag, simple_value}}}."""
        scalars = {f"{record['stage']}/{key}": value for key, value in record.items() if isinstance(value, float)}
        values = (_field(1, _field(1, tag.encode()) + struct.pack("<Bf", 0x15, x)) for tag, x in scalars.items())
        event = struct.pack("<BdB", 0x09, time.time(), 0x10) + _varint(record.get("step", 0))
        event += _field(5, b"".join(values))
        self._events += b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(event)), event))

    def flush(self) -> None:
        if self._events:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(self._events)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _checksum(content: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)
