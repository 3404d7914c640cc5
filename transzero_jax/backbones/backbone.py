"""A network together with the way that photos are prepared for it."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from transzero_jax import registry
from transzero_jax.backbones.hub import Repository
from transzero_jax.errors import InputError
from transzero_jax.nn import Features
from transzero_jax.parallel import devices

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Statistics = Sequence[Sequence[float]]


class Network(NamedTuple):
    """A module from normalised pixels [B,S,S,3] to `Features`, and its parameters.

    Its fields `dtype` and `remat` are set for it, if it has them. `statistics` is the mean and standard
    deviation that pixels from 0 to 1 are normalised by. `averaged` says that its pooled vector is only
    the mean of its regions.
    """

    module: nn.Module
    params: dict[str, Any]
    statistics: Statistics = IMAGENET
    averaged: bool = False


Reader = Callable[[Repository], Network]


def register_backbone(name: str) -> Callable[[Reader], Reader]:
    """A decorator that lets `backbone.name` name a function from a `Repository`, which it may ignore, to a `Network`.

    The function also reads every folder or hub model whose config.json has that `model_type`.
    """
    return registry.backbones.register(name)


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """`crops` says whether it sees a photo's centre or all of it. If `tuned`, the weights are no longer `files`'."""

    files: Repository
    network: Network
    precision: str = "float32"
    crops: bool = True
    tuned: bool = False

    @property
    def name(self) -> str:
        return re.sub(r"@[0-9a-f]{40}$", "", self.files.label)

    @property
    def params(self) -> dict[str, Any]:
        return self.network.params

    @property
    def native_size(self) -> int:
        """The image size that a transformer was pretrained at."""
        return self.network.module.trained_grid * self.network.module.patch

    def with_params(self, params: dict[str, Any]) -> "Backbone":
        """The backbone after fine-tuning."""
        return dataclasses.replace(self, network=self.network._replace(params=devices.replicate(params)), tuned=True)

    def _normalised(self, images: UInt8[Array, "B S S 3"]) -> Float[Array, "B S S 3"]:
        mean, std = self.network.statistics
        return (images / 255 - jnp.array(mean)) / jnp.array(std)

    def apply(self, params: dict[str, Any], images: UInt8[Array, "B S S 3"], remat: bool = False) -> Features:
        """With `remat`, the backward pass computes each block again in place of keeping its activations."""
        module, fields = self.network.module, {"dtype": devices.compute_dtype(self.precision), "remat": remat}
        module = module.clone(**{name: value for name, value in fields.items() if hasattr(module, name)})
        return Features(*module.apply({"params": params}, self._normalised(images)))

    def needs_remat(self, photos: int, image_size: int) -> bool:
        """Whether a step on that many photos could take over half of a device's memory without it."""
        images = jax.ShapeDtypeStruct((photos, image_size, image_size, 3), jnp.uint8)
        kept = jax.eval_shape(lambda params, x: jax.vjp(lambda p: self.apply(p, x), params)[1], self.params, images)
        # Beside the activations: the weights as loaded and as trained, their gradients, and Adam's two moments.
        needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves([kept, 5 * [self.params]]))
        return 2 * needed > devices.memory()[0]

    def attention(self, image: UInt8[np.ndarray, "S S 3"]) -> Float[np.ndarray, "H W"] | None:
        """Where the pooled vector looks, if the module has a method `rollout` to tell."""
        if not hasattr(self.network.module, "rollout"):
            return None
        look = devices.jit(lambda params, pixels: self.network.module.rollout(params, self._normalised(pixels)))
        return np.asarray(look(self.params, image[None]))[0]

    def frozen(self, params: dict[str, Any], images: UInt8[Array, "B S S 3"]) -> Features:
        """Features in the half precision that they are cached in."""
        return jax.tree.map(lambda x: x.astype(jnp.float16), self.apply(params, images))

    @functools.cached_property
    def extract(self) -> Callable[[UInt8[Array, "B S S 3"]], Features]:
        """`frozen`, compiled and with the weights bound. A module's `matrices` are rounded once, not in each call."""
        dtype = devices.compute_dtype(self.precision)
        names = [jax.tree_util.DictKey(name) for name in getattr(self.network.module, "matrices", ())]
        params = jax.tree.map_with_path(lambda at, x: np.asarray(x, dtype) if at[-1] in names else x, self.params)
        return functools.partial(devices.jit(self.frozen, dtype), devices.replicate(params))

    def shapes(self, image_size: int) -> Features:
        """The shapes of one image's features, with a batch axis of 1."""
        if image_size < getattr(self.network.module, "patch", 1):
            raise InputError(f"data.image_size={image_size} is less than one patch of {self.name}. Raise it.")
        return jax.eval_shape(self.frozen, self.params, jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.uint8))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the files that the network was read from, or without any, of its name and parameters."""
        leaves = (np.asarray(leaf).tobytes() for leaf in (self.files.name, *jax.tree.leaves(self.params)))
        return hashlib.sha256(b"".join(self.files.digests() or leaves)).hexdigest()


def load_backbone(
    name: str, precision: str = "float32", preprocessing: str = "crop", statistics: str | Statistics = "backbone"
) -> Backbone:
    """Reads a registered backbone, a folder, or a hub model, whose name may end in @REVISION.

    The other arguments are the config's `precision`, `data.preprocessing` and `data.statistics`.
    """
    files = Repository(name)
    if not (read := registry.backbones.get(name)):
        config = files.json("config.json")
        kind = config.get("model_type") or config.get("architecture", "")
        if not (read := registry.backbones.get(kind) or registry.backbones.get(kind.rstrip("0123456789"))):
            raise files.unsupported(kind)
    try:
        network = read(files)
    except KeyError as error:
        raise InputError(f"The files of {name} lack {error}. Use weights and settings of one model.") from error
    if statistics == "backbone":
        statistics = files.statistics() or network.statistics
    elif isinstance(statistics, str):
        statistics = {"imagenet": IMAGENET, "listed": network.statistics}[statistics]
    network = network._replace(params=devices.replicate(network.params), statistics=statistics)
    return Backbone(files, network, precision, preprocessing == "crop")
