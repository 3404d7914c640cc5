"""Table VIII: the generative models, on the backbone's features and on TransZero++'s."""

CONFIG = "cub"
_NAMES = ("f_vaegan", "f_vaegan,decoder_features", "tf_vaegan", "tf_vaegan,decoder_features")
TRIALS = {name: {"variants": name} for name in _NAMES}
_FIGURES = {
    "CUB": ((61.0, 48.4, 60.1, 53.6), (71.2, 61.7, 59.7, 60.7), (64.9, 52.8, 64.7, 58.1), (71.5, 63.3, 62.8, 63.1)),
    "SUN": ((64.7, 45.1, 38.0, 41.3), (66.1, 50.4, 35.5, 41.6), (66.0, 45.6, 40.7, 43.0), (68.5, 48.3, 40.9, 44.3)),
}
PUBLISHED = {source: dict(zip(_NAMES, rows, strict=True)) for source, rows in _FIGURES.items()}
