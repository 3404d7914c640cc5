"""Scores together with what they were measured on."""

import html
from typing import Any

from transzero_jax.errors import printable, some


class Results(dict[str, Any]):
    """The content of results.json, which prints as a few readable lines."""

    METRICS = ("acc", "U", "S", "H", "AUSUC")

    def describe(self) -> list[str]:
        """What the scores mean: first their data, backbone and protocol, then any caveat."""
        backbone = (
            "its own features" if self["backbone"] == "none" else f"{self['backbone']} at {self['image_size']} px"
        )
        names = {True: "class names used", False: "no class names used"}.get(self.get("names", ""))
        about = self.get("method"), self["data"], backbone, f"protocol {self['protocol']}", names
        lines = ["; ".join(filter(None, about)) + "."]
        if ranges := [f"{name} {low:.1f}-{high:.1f}" for name, (low, high) in self.get("intervals", {}).items()]:
            lines.append(f"95% bootstrap intervals over the photos: {', '.join(ranges)}.")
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
                f"Validation estimate, not a test score: the mean over {folds} set(s) of {held} of your classes, held "
                f"out from training (chance is {100 / held:.0f}%). They also made the choices, such as the calibration."
            )
        if expected := self.get("expected"):
            lines.append(
                "Forecast: expect {acc:.0f}% among the table's classes without photos "
                "(80% interval: {low:.0f} to {high:.0f}).".format(**expected)
            )
        if shares := [f"{kind} {share:.0f}%" for kind, share in self.get("sources", {}).items()]:
            lines.append(f"What tells new classes apart: {', '.join(shares)}.")
        if best := self.get("best_test_epoch"):
            lines.append(
                "Best test epoch, as the papers report it (chosen on test labels, so optimistic): "
                "acc {acc:.1f} at epoch {acc_epoch}; U {U:.1f}, S {S:.1f}, H {H:.1f} at epoch {epoch}.".format(**best)
            )
        return lines

    def next_steps(self) -> list[str]:
        """What validation found that the user might fix."""
        advice, lines = self.get("advice", {}), []
        for pair in advice.get("confusable", ())[:3]:
            (a, b), columns, blank = pair["classes"], some(pair["columns"], 3), some(pair["blank"], 3)
            fix = f"They differ most in {columns}: check those cells" if columns else "Add a column that they differ in"
            fix += f", fill in {blank}" if blank else ""
            lines.append(
                f"{a} and {b} will be confused ({pair['rate']:.0f}% of photos). {fix}, or add a photo of each."
            )
        if names := advice.get("unknown_names"):
            lines.append(f"These names mean nothing to the text model, and are not used: {some(names)}.")
        if columns := advice.get("invisible"):
            lines.append(f"The model cannot see these columns in photos: {some(columns)}.")
        if photos := [f"{x['photo']} (like {x['looks_like']})" for x in advice.get("mislabelled", ())]:
            lines.append(f"These photos look mislabelled: {some(photos, 3)}.")
        return lines

    def __str__(self) -> str:
        scores = "  ".join(f"{name} {self[name]:.1f}" for name in self.METRICS if self[name] is not None)
        return "\n".join(map(printable, [scores, *self.describe(), *self.next_steps()]))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
