"""A class's score as a weighted sum of sources: its name, its attributes, its photos, and a trained network.

All but the network are solved in closed form, in NumPy, from pooled vectors. Held-out classes give the weights.
"""

from transzero_jax.blend.blend import Blend
from transzero_jax.blend.sources import Classes, Photos

__all__ = ["Blend", "Classes", "Photos"]
