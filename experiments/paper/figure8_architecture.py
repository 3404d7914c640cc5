"""Fig. 8: layers and heads, the same in encoder and decoder. The paper prints the figures of one of each."""

CONFIG = "cub"
TRIALS = {f"{n} layer(s)": {"model.encoder_layers": n, "model.decoder_layers": n} for n in (1, 2, 3, 4)}
TRIALS |= {f"{n} heads": {"model.encoder_heads": n, "model.heads": n} for n in (2, 4)}
PUBLISHED = {"CUB": {"1 layer(s)": (78.3, 67.5, 73.6, 70.4)}, "SUN": {"1 layer(s)": (67.6, 48.6, 37.8, 42.5)}}
