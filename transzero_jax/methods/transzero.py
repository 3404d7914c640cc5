"""TransZero, the conference model: the AVT sub-net alone."""

from typing import Any

from transzero_jax.methods.method import register_method
from transzero_jax.methods.transzero_pp import TransZeroPPMethod
from transzero_jax.nn import TransZeroPP


@register_method("transzero_avt")
class TransZeroMethod(TransZeroPPMethod):
    settings = {
        "loss.sc": 0.3,
        "loss.ar": 5e-3,
        **dict.fromkeys(f"model.{key}" for key in ("avt", "vat", "vat_init", "full_w_att", "alpha")),
        **dict.fromkeys(f"loss.{key}" for key in ("vat", "f_scl", "p_scl", "distance", "p_scl_on_probabilities")),
    }

    def network(self, **more: Any) -> TransZeroPP:
        return super().network(**more, vat=False)
