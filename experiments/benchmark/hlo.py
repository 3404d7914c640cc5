"""Reading the text of a program that XLA has compiled for a GPU."""

import collections
import math
import re
from typing import NamedTuple

COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "conditional", "call")


class Instruction(NamedTuple):
    result: str
    operation: str
    operands: list[str]
    rest: str

    @property
    def bytes(self) -> int:
        """Of its results, but for cuBLAS's scratch space, which is the only array of type s8."""
        arrays = re.findall(r"\b(?!s8)(?:pred|[a-z]+(\d+))\[([\d,]*)\]", self.result)
        return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)


Computation = dict[str, Instruction]


def parse(text: str) -> dict[str, Computation]:
    def instructions(body: str) -> Computation:
        found = re.findall(r"(%[\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", body)
        return {
            name: Instruction(result, operation, re.findall(r"%[\w.-]+|^\d+$", operands), rest)
            for name, result, operation, operands, rest in found
        }

    found = re.findall(r"^(?:ENTRY )?(%[\w.-]+) \([^\n]*\{\n(.*?)^\}", text, re.M | re.S)
    return {name: instructions(body) for name, body in found}


def count(text: str) -> dict[str, float]:
    """Kernels, products and collectives. A loop's body counts once.

    "moved" is what every kernel reads and writes, as if the card had no cache.
    """
    computations, inner = parse(text), set(re.findall(r"(?:calls|to_apply)=(%[\w.-]+)", text))
    kinds = ("fusions", "products, bf16", "products, f32", "products, highest", "collectives", "collectives' MB")
    row: dict[str, float] = collections.defaultdict(float, dict.fromkeys(kinds, 0))
    for own in (computation for name, computation in computations.items() if name not in inner):
        for x in own.values():
            if x.operation in _NO_KERNEL or x.operation.endswith("-start"):
                continue
            read = sum(own[name].bytes for name in x.operands)
            if x.operation == "fusion":
                row["fusions"] += 1
                fused = computations[re.findall(r"calls=(%[\w.-]+)", x.rest)[0]]
                read = sum(_read(fused, name) for name, y in fused.items() if y.operation == "parameter")
            elif "__cublas" in x.rest:
                kind = "highest" if "HIGHEST" in x.rest else own[x.operands[0]].result.partition("[")[0]
                row[f"products, {kind}"] += 1
            elif x.operation.startswith(COLLECTIVES):
                row["collectives"] += 1
                row["collectives' MB"] += x.bytes / 1e6
                read = x.bytes
            row["moved GB"] += (read + x.bytes) / 1e9
    return dict(row)


def _read(fused: Computation, name: str) -> int:
    """How much of an array a fusion reads: all of it, unless it is only sliced."""

    def through(user: str) -> int:
        if fused[user].operation == "bitcast":
            return _read(fused, user)
        return fused[user if fused[user].operation in ("slice", "dynamic-slice", "gather") else name].bytes

    reads = [through(user) for user, x in fused.items() if name in x.operands]
    return min(sum(reads), fused[name].bytes) if reads else fused[name].bytes
