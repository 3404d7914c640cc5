"""Table 6: part localisation (PCP), and last the mean for always pointing at the bird's centre."""

CONFIG = "cub"
COLUMNS = (
    *(f"parts.{part}" for part in ("head", "breast", "belly", "back", "wing", "leg", "mean")),
    "parts_centre.mean",
)
TRIALS = {"TransZero++": {}, "best": {"variants": "best"}}
PUBLISHED = {"CUB": {"TransZero++": (97.9, 93.7, 85.3, 80.4, 86.0, 74.0, 86.2, None)}}
