"""Table III: without each component."""

CONFIG = "cub"
TRIALS = {name: {"variants": name} for name in ("no_avt", "no_vat", "no_encoder", "no_geometry", "no_decoder")}
TRIALS["full"] = {}
PUBLISHED = {
    "CUB": {
        "no_avt": (49.0, 36.4, 48.5, 41.6),
        "no_vat": (75.6, 62.8, 72.3, 67.2),
        "no_encoder": (70.7, 63.4, 57.5, 60.3),
        "no_geometry": (76.4, 66.6, 70.3, 68.4),
        "no_decoder": (62.7, 49.2, 63.4, 55.4),
        "full": (78.3, 67.5, 73.6, 70.4),
    },
    "SUN": {
        "no_avt": (57.7, 36.9, 28.7, 32.3),
        "no_vat": (63.1, 44.1, 35.5, 39.3),
        "no_encoder": (64.0, 52.0, 33.5, 40.8),
        "no_geometry": (65.3, 46.7, 36.9, 41.2),
        "no_decoder": (64.1, 48.4, 34.0, 39.9),
        "full": (67.6, 48.6, 37.8, 42.5),
    },
}
