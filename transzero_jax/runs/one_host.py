"""Orbax for a host that saves alone, whichever of JAX's processes it is. This is slow to import."""

import uuid
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore


class _Arrays(ocp.type_handlers.NumpyHandler):
    """Orbax's own writes nothing but in JAX's process 0. The files are the same."""

    async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None) -> list[Any]:
        writes = []
        for x, info in zip(values, infos, strict=True):
            spec = ocp.type_handlers.get_json_tspec_write(info, True, x.shape, x.shape, x.dtype, process_index=0)
            writes.append(tensorstore.open(spec, create=True, open=True, dtype=x.dtype, context=info.ts_context))
        for write in [(await store).write(x) for store, x in zip(writes, values, strict=True)]:
            await write
        return []


def checkpointer(saving: bool = False) -> ocp.Checkpointer:
    """One that waits for no other host. Give it NumPy arrays for `saving`."""
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()}, uuid.uuid4().hex)
    handlers = (np.ndarray, _Arrays()), (jax.Array, ocp.type_handlers.ArrayHandler())  # it warns without the second
    types = {"type_handler_registry": ocp.type_handlers.create_type_handler_registry(*handlers)}
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, **types if saving else {})
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
