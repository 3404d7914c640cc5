"""Table I: TransZero++ and TransZero, with our own recipe and the closed-form floor."""

CONFIG = "cub"
SEEDS = (0, 1, 2)
TRIALS = {
    "TransZero++": {},
    "TransZero": {"variants": "transzero"},
    "best": {"variants": "best"},
    "ESZSL": {"variants": "eszsl"},
}
PUBLISHED = {
    "CUB": {"TransZero++": (78.3, 67.5, 73.6, 70.4), "TransZero": (76.8, 69.3, 68.3, 68.8)},
    "SUN": {"TransZero++": (67.6, 48.6, 37.8, 42.5), "TransZero": (65.6, 52.6, 33.4, 40.8)},
    "AWA2": {"TransZero++": (72.6, 64.6, 82.7, 72.5), "TransZero": (70.1, 61.3, 82.3, 70.2)},
}
