"""ViT-ZSL's results. Only the figures that the paper's text states are quoted."""

CONFIG = "cub"
TRIALS = {"paper": {"variants": "vit_zsl"}, "notebook": {"variants": "vit_zsl_notebook"}}
PUBLISHED = {"CUB": {}, "SUN": {"paper": (None, None, None, 47.9)}, "AWA2": {"paper": (None, None, 90.02, None)}}
