"""The programs of a run, compiled for cards that this machine need not have. It takes JAX's CUDA plugin.

XLA's text tells their kernels, products and collectives. Nothing is run, so nothing is timed.
"""

import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from experiments.benchmark import hlo, ours
from experiments.benchmark.timing import Row
from experiments.benchmark.workload import CUB_PHOTOS, DINOV2_B, random_backbone, workload
from transzero_jax.methods import Batch
from transzero_jax.nn import cpu
from transzero_jax.parallel import devices
from transzero_jax.pipeline import cache, loaders
from transzero_jax.training.stage import Stage
from transzero_jax.training.trainer import Trainer

H100_BYTES = 84_978_434_048
H100 = f"""
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"  dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: {H100_BYTES}  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}}
"""
OPTIONS = {
    "xla_gpu_enable_triton_gemm": False,  # Triton's products are tuned on a card; cuBLAS's need none
    "xla_backend_optimization_level": 0,  # of machine code, which is not read
    "xla_gpu_disable_gpuasm_optimizations": True,
}
PROGRAMS = ("training", "evaluation", "extraction", "fine-tuning")


def rows(programs: list[str]) -> Iterator[tuple[str, Row]]:
    if not any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        sys.exit("error: compiling for a card needs JAX's CUDA plugin. Run `make compile-h100`, which installs it.")
    jax.config.update("jax_platforms", "cpu")
    cards = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x8").devices
    with cpu.disabled(True):
        for program in programs:
            measure = _measurer(program)
            for count in (1, 8):
                with mock.patch.multiple(devices, own=lambda n=count: cards[:n], memory=lambda: (H100_BYTES,) * 2):
                    row = measure()
                yield f"{program} on {count} H100", row


def _measurer(program: str) -> Callable[[], Row]:
    """What needs real arrays is made here, on the CPU."""
    if program == "extraction":
        backbone = random_backbone(DINOV2_B, "bfloat16")
        return lambda: _extraction(backbone)
    if program == "fine-tuning":
        trainer, stage = ours.started_tuning("bfloat16")
        return lambda: _step(trainer, stage, np.zeros((1, 224, 224, 3), np.uint8))
    trainer, stage = ours.started(workload("cub"), "bfloat16")
    return lambda: (_training if program == "training" else _evaluation)(trainer, stage)


def _training(trainer: Trainer, stage: Stage) -> Row:
    """With the loader, on features that the cards hold. One call of it feeds several steps."""
    shapes, steps = trainer.inputs.shapes, trainer.dispatcher.steps
    row, size = _step(trainer, stage, shapes), devices.padded_size(trainer.config.train.batch_size)
    by_column = devices.sharding(None, "batch")
    held = jax.tree.map(lambda x: jax.ShapeDtypeStruct((CUB_PHOTOS, x.size), x.dtype, sharding=by_column), shapes)
    loader = describe(loaders.taker(by_column.mesh, shapes), held, _whole(np.zeros(size * steps, np.int32)))
    return row | {
        "loader's collectives": loader["collectives"] / steps,
        "loader's collectives' MB": loader["collectives' MB"] / steps,
        "loader's memory GB": loader["memory GB"],
        "batch's MB": _bytes(_divided(shapes, size)) / len(devices.own()) / 1e6,
    }


def _step(trainer: Trainer, stage: Stage, one_input: Any) -> Row:
    """Several steps of a call are one loop, whose body counts once."""
    size = devices.padded_size(trainer.config.train.batch_size) * trainer.dispatcher.steps
    batch = _divided(Batch(one_input, np.zeros(1, np.int32), np.ones(1, bool)), size)
    state, context, hparams, count = _whole((stage.state, stage.context, stage.method.with_role("traced"), 1))
    row = describe(trainer.dispatcher.program, state, batch, context, hparams, count)
    return row | {"gradients' MB": _bytes(state.params) / 1e6}


def _evaluation(trainer: Trainer, stage: Stage) -> Row:
    def scores(params: Any, context: Any, inputs: Any) -> Any:
        model = stage.method.model()
        return trainer.apply_fn(model, params, context.constants, inputs, context.class_attributes).scores

    inputs = _divided(trainer.inputs.shapes, loaders.scoring_batch())
    return describe(devices.jit(scores, trainer.dtype), *_whole((stage.state.params, stage.context)), inputs)


def _extraction(backbone: Any) -> Row:
    images = _divided(np.zeros((1, 224, 224, 3), np.uint8), cache.extraction_batch(224))
    return describe(backbone.extract.func, _whole(backbone.params), images)


def _whole(tree: Any) -> Any:
    shapes = jax.eval_shape(lambda: tree)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.sharding()), shapes)


def _divided(rows: Any, size: int) -> Any:
    sharding = devices.sharding("batch")
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype, sharding=sharding), rows)


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def describe(program: Any, *arguments: Any) -> Row:
    """Each figure is one card's."""
    compiled = program.lower(*arguments).compile(OPTIONS)
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return hlo.count(compiled.as_text()) | {"memory GB": (held + memory.temp_size_in_bytes) / 1e9}
