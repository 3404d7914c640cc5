"""Scores together with what they were measured on."""

import html
from typing import Any


class Results(dict[str, Any]):
    """The content of results.json, which prints as a few readable lines."""

    METRICS = ("acc", "U", "S", "H", "AUSUC")

    def describe(self) -> list[str]:
        """What the scores mean: first their data, backbone and protocol, then any caveat."""
        backbone = (
            "its own features" if self["backbone"] == "none" else f"{self['backbone']} at {self['image_size']} px"
        )
        about = self.get("method"), self["data"], backbone, f"protocol {self['protocol']}"
        lines = ["; ".join(filter(None, about)) + "."]
        if "alpha" in self:
            lines.append(f"The authors' weights, fused with alpha {self['alpha']}.")
        if self.get("transductive"):
            lines.append("Transductive: unlabelled photos of the unseen classes took part in training.")
        if self["S"] is None and self.get("hits"):
            cover = self.get("hits_cover", {"photos": "the", "classes": "the"})
            rates = "  ".join(f"Hit@{k} {rate:.1f}" for k, rate in self["hits"].items())
            lines.append(
                f"{rates} (means over {cover['photos']} unseen photos, among {cover['classes']} unseen classes)"
            )
        if parts := self.get("parts"):
            rates = ", ".join(f"{part} {rate:.1f} ({self['parts_centre'][part]:.1f})" for part, rate in parts.items())
            lines.append(f"Parts located (PCP), with the rate of the bird's centre in brackets: {rates}.")
        if self["scored_on"] == "validation":
            held, folds = self["validation"]["held_out_classes"], self["validation"]["folds"]
            lines.append(
                f"Validation estimate, not a test score: expect about {self['acc']:.0f}% among {held} new classes "
                f"(chance is {100 / held:.0f}%), and less among more. It is the mean of {folds} held-out "
                "set(s) of your classes, which also chose the epoch count and the calibration."
            )
        if best := self.get("best_test_epoch"):
            lines.append(
                "Best test epoch, as the papers report it (chosen on test labels, so optimistic): "
                "acc {acc:.1f} at epoch {acc_epoch}; U {U:.1f}, S {S:.1f}, H {H:.1f} at epoch {epoch}.".format(**best)
            )
        return lines

    def __str__(self) -> str:
        scores = "  ".join(f"{name} {self[name]:.1f}" for name in self.METRICS if self[name] is not None)
        return "\n".join([scores, *self.describe()])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
