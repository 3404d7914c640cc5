"""Fig. 9: AVT's share of the fused score, from one training. The quoted figures are those of Table IV."""

CONFIG = "cub"
TRIALS = {f"alpha {tenths / 10}": {"model.alpha": tenths / 10} for tenths in range(11)}
PUBLISHED = {
    "CUB": {"alpha 0.0": (49.2, 37.7, 51.9, 43.7), "alpha 1.0": (77.6, 67.2, 73.4, 70.2)},
    "SUN": {"alpha 0.0": (63.3, 48.0, 31.5, 38.0), "alpha 1.0": (63.8, 45.3, 34.7, 39.3)},
}
