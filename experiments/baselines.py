"""transzero sweep experiments/baselines.py: the methods that need only one vector a photo, on res101.mat's features."""

CONFIG = "cub"
SEEDS = (0, 1, 2)
_METHODS = ("ESZSL", "SAE", "DeViSE", "ALE", "SJE", "f-VAEGAN", "TF-VAEGAN")
TRIALS = {name: {"variants": name.replace("-", "_"), "backbone.name": "none"} for name in _METHODS}
