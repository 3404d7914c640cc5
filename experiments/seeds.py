"""transzero sweep experiments/seeds.py --config=...: any config, with three seeds."""

SEEDS = (0, 1, 2)
TRIALS: list[dict] = [{}]
