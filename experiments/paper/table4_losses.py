"""Table IV: each sub-net scored alone, with and without the collaborative losses; and without each loss."""

CONFIG = "cub"
_ROWS = {  # variants: (CUB, SUN)
    "vat_alone,no_scl": ((49.0, 36.4, 48.5, 41.6), (57.7, 36.9, 28.7, 32.3)),
    "avt_alone,no_scl": ((75.6, 62.8, 72.3, 67.2), (63.1, 44.1, 35.5, 39.3)),
    "vat_alone": ((49.2, 37.7, 51.9, 43.7), (63.3, 48.0, 31.5, 38.0)),
    "avt_alone": ((77.6, 67.2, 73.4, 70.2), (63.8, 45.3, 34.7, 39.3)),
    "no_sc": ((77.0, 46.6, 76.4, 58.9), (65.1, 41.5, 36.4, 38.7)),
    "no_ar": ((77.3, 67.1, 73.4, 70.1), (64.7, 45.2, 35.4, 39.7)),
    "no_f_scl": ((78.1, 67.9, 72.1, 69.9), (65.6, 47.4, 37.5, 41.9)),
    "no_p_scl": ((75.4, 64.4, 71.0, 67.5), (65.2, 46.0, 37.6, 41.4)),
    "": ((78.3, 67.5, 73.6, 70.4), (67.6, 48.6, 37.8, 42.5)),
}
TRIALS = {variants or "full": {"variants": variants} for variants in _ROWS}
PUBLISHED = {source: {name or "full": row[i] for name, row in _ROWS.items()} for i, source in enumerate(("CUB", "SUN"))}
