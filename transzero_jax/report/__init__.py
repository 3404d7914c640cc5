"""A run's report.html, and the figures that it and `explain` draw."""

from transzero_jax.report.page import write_report

__all__ = ["write_report"]
