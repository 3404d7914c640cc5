"""Table V: the distance between the sub-nets. As printed, some of CUB's H do not follow from U and S."""

CONFIG = "cub"
TRIALS = {name: {"loss.distance": name} for name in ("l1", "kl", "reverse_kl", "jsd", "l2")}
_CUB = (53.6, 42.6, 48.9, 37.8), (76.4, 67.8, 65.4, 70.4), (76.3, 68.3, 65.3, 71.6), (76.1, 67.2, 63.2, 71.8)
_SUN = (64.3, 51.4, 32.7, 40.0), (65.0, 46.3, 37.6, 41.5), (65.0, 46.3, 38.1, 41.8), (64.8, 46.2, 37.9, 41.6)
PUBLISHED = {
    "CUB": dict(zip(TRIALS, [*_CUB, (78.3, 67.5, 73.6, 70.4)], strict=True)),
    "SUN": dict(zip(TRIALS, [*_SUN, (67.6, 48.6, 37.8, 42.5)], strict=True)),
}
