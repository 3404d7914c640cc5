"""Table II: ImageNet's 2-hops classes, from the vectors of their names."""

CONFIG = "imagenet"
COLUMNS = ("hits.1", "hits.2", "hits.5", "hits.10", "hits.20")
TRIALS: dict[str, dict] = {"TransZero++": {}}
PUBLISHED = {"ImageNet": {"TransZero++": (23.9, None, None, None, None)}}
