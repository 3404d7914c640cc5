"""TransZero++'s headline result, under the authors' protocol and under ours. See docs/reproduce.md."""

CONFIG = "cub"
COLUMNS = ("best_test_epoch.acc", "best_test_epoch.H", "acc", "U", "S", "H")
TRIALS = {"authors' protocol": {"train.protocol": "paper"}, "our protocol": {"train.protocol": "validate"}}
_FIGURES = {"CUB": (78.3, 67.5, 73.6, 70.4), "SUN": (67.6, 48.6, 37.8, 42.5), "AWA2": (72.6, 64.6, 82.7, 72.5)}
PUBLISHED = {
    source: {"authors' protocol": (row[0], row[3], None, None, None, None), "our protocol": (None, None, *row)}
    for source, row in _FIGURES.items()
}
