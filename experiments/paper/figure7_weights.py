"""Fig. 7: each loss weight in turn. The paper plots its figures and prints none."""

CONFIG = "cub"
TRIALS = [
    {f"loss.{term}": weight}
    for term in ("ar", "sc", "vat", "f_scl", "p_scl")
    for weight in (1e-4, 1e-3, 0.01, 0.1, 1.0)
]
PUBLISHED: dict[str, dict] = {"CUB": {}, "SUN": {}}
