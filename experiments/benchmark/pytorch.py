"""The ways of running a PyTorch model that we are compared with."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Mode:
    """`compiler` is a mode of `torch.compile`. A call takes `batches` batches, and then waits for the device."""

    device: str
    batches: int
    bf16: bool = False
    compiler: str = ""

    @property
    def tuned(self) -> bool:
        return self.bf16 or bool(self.compiler)

    def compiled(self, function: Any) -> Any:
        return torch.compile(function, mode=self.compiler) if self.compiler else function

    def autocast(self) -> Any:
        return torch.autocast(self.device, torch.bfloat16, self.bf16)

    def repeated(self, batch: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: [batch() for _ in range(self.batches)][-1].cpu()


def modes(device: str, batches: int, has_bf16: bool) -> dict[str, Mode]:
    """Without the instructions, bfloat16 is emulated: a step takes minutes, and cannot be the fastest."""
    settings = {"shipped": (False, ""), "bf16": (True, ""), "bf16+compiled": (True, "default")}
    settings |= {"compiled": (False, "default")} if device == "cpu" else {"bf16+graphs": (True, "reduce-overhead")}
    return {name: Mode(device, batches, *mode) for name, mode in settings.items() if has_bf16 or not mode[0]}
