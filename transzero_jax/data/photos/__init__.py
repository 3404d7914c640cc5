"""Collections of photos as people keep them: finding the files, their classes, and the copies among them."""

from transzero_jax.data.photos.collection import Collection, read_collection
from transzero_jax.data.photos.listing import expand, photos_in

__all__ = ["Collection", "expand", "photos_in", "read_collection"]
