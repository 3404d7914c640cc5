"""Table IX: with the unseen classes' photos in training, unlabelled."""

CONFIG = "cub"
TRIALS = {"TransZero++": {"variants": "transductive"}, "best": {"variants": "best,transductive"}}
PUBLISHED = {"CUB": {"TransZero++": (81.5, 79.6, 75.8, 77.7)}, "SUN": {"TransZero++": (69.0, 64.9, 39.1, 48.8)}}
