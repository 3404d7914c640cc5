"""transzero sweep experiments/ablation.py: the recipe `best`, with one thing taken away or put back."""

CONFIG = "cub:best"
SEEDS = (0, 1, 2)
TRIALS = {
    "best": {},
    "attention alone": {"model.prototype_weight": 0.0},
    "prototypes alone": {"model.prototype_weight": 1.0},
    "without AR": {"loss.ar": 0.0},
    "with SC": {"loss.sc": 0.2},
    "without standardising": {"model.standardize": False},
    "without averaging": {"train.averaging": False},
    "with the encoder": {"model.encoder_layers": 1},
    "with VAT": {"model.vat": True, "model.vat_init": 0.02},
}
