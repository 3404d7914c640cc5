"""What a model keeps of its training table: the columns, their scales, and how they vary together."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from transzero_jax.data.tables.columns import Column

Values = Float[np.ndarray, "C A"]
_SAMPLE, _RANK = 1_000, 64
_NOISE = 0.5  # of a known cell, in a typical attribute's variances


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """Turns values as read into the attributes that models read.

    An attribute is (value - offset) / unit, of the value's logarithm where `logarithmic`. Training had values from
    `low` to `high`. Attributes, or their roots, are taken to be Gaussian, with `mean` and the covariance
    `factors.T @ factors`. If `bounded`, one that lies far outside the training range is brought near it.
    """

    columns: tuple[Column, ...]
    names_heading: str
    bounded: bool
    low: Float[np.ndarray, " A"]
    high: Float[np.ndarray, " A"]
    logarithmic: Bool[np.ndarray, " A"]
    offsets: Float[np.ndarray, " A"]
    units: Float[np.ndarray, " A"]
    mean: Float[np.ndarray, " A"]
    factors: Float[np.ndarray, "K A"]

    @classmethod
    def fit(cls, columns: Sequence[Column], values: Values, names_heading: str = "") -> "Schema":
        """Spreads each number over 0 to 1, so that its unit does not matter.

        One that spans orders of magnitude, as body masses do, is spread by its logarithm. One that is zero for
        some classes reaches only to the share of the others, or the noise in rare attributes would be blown up.
        """
        number, (low, high) = _numbers(columns), _range(values)
        low, high = np.where(number, low, 0), np.where(number, high, 1)
        logarithmic = (low > 0) & (high > 101 * low)
        logarithmic[logarithmic] = high[logarithmic] > 10.1 * np.nanmedian(values[:, logarithmic], 0)
        start, end = _logarithm(np.stack([np.where(low < high, low, 0), high]), logarithmic, low)
        graded = number & (low == 0) & ((values > 0) & (values < high)).any(0)
        reach = np.where(graded, (values > 0).sum(0) / (~np.isnan(values)).sum(0).clip(1), 1)
        units = np.where(start == end, 1, end - start) / reach
        empty = np.zeros(0)
        scale = cls(tuple(columns), names_heading, True, low, high, logarithmic, start, units, empty, empty)
        return scale._with_moments(values)

    @classmethod
    def of_numbers(cls, attributes: Sequence[str], values: Values, units: Any = 1.0) -> "Schema":
        """For attributes that are used as they stand, over their `units`, as a benchmark's are."""
        columns, zeros = tuple(Column(name, "number") for name in attributes), np.zeros(len(attributes))
        scale = cls(columns, "", False, *_range(values), zeros > 0, zeros, zeros + units, zeros, zeros)
        return scale._with_moments(values)

    def _with_moments(self, values: Values) -> "Schema":
        """Rows that are mostly unknown count for little, or they would be estimated from themselves."""
        scaled = _power(self.scaled(values[:: len(values) // _SAMPLE + 1]), self._powers)
        known = ~np.isnan(scaled)
        weights = known * (known.sum(1, keepdims=True) / max(known.shape[1], 1)) ** 4
        weights /= weights.sum(0).clip(1e-300)
        mean = (weights * np.nan_to_num(scaled)).sum(0)
        _, strengths, axes = np.linalg.svd(np.sqrt(weights) * np.nan_to_num(scaled - mean), full_matrices=False)
        return dataclasses.replace(self, mean=mean, factors=strengths[:_RANK, None] * axes[:_RANK])

    @property
    def _powers(self) -> Float[np.ndarray, " A"]:
        """An amount that starts at zero is mostly small and sometimes large. Its root is nearer to Gaussian."""
        return np.where(_numbers(self.columns) & (self.low == 0), 0.5, 1)

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.attributes)

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        """Where each column's attributes are, by its heading."""
        ends = itertools.accumulate((len(column.attributes) for column in self.columns), initial=0)
        return {
            column.heading: slice(*pair) for column, pair in zip(self.columns, itertools.pairwise(ends), strict=True)
        }

    def scaled(self, values: Values) -> Values:
        """The attributes of `values`, with the unknown ones still NaN."""
        if not self.bounded:
            return values.astype(np.float32) / self.units
        return ((_logarithm(values, self.logarithmic, self.low) - self.offsets) / self.units).clip(-0.5, 1.5)

    def matrix(self, values: Values) -> Values:
        """The attributes of `values`. An unknown one is its expectation, given the known ones of its row."""
        matrix = self.scaled(values)
        partial, factors, powers = np.isnan(matrix).any(1), self.factors, self._powers
        noise = np.eye(len(factors)) * (_NOISE * (factors**2).sum() / max(factors.shape[1], 1) + 1e-12)
        causes = np.zeros((partial.sum(), len(factors)))
        for cause, row in zip(causes, _power(matrix[partial], powers) - self.mean, strict=True):
            given = factors[:, known := ~np.isnan(row)]
            cause[:] = np.linalg.solve(given @ given.T + noise, given @ row[known])
        floor, ceiling = np.sort(self.scaled(np.stack([self.low, self.high])), 0)
        estimates = _power(self.mean + causes @ factors, 1 / powers).clip(floor, ceiling)
        matrix[partial] = np.where(np.isnan(matrix[partial]), estimates, matrix[partial])
        return matrix.astype(np.float32)

    @property
    def typical(self) -> Float[np.ndarray, " A"]:
        """A typical value of each attribute, as read; or its logarithm."""
        return _power(self.mean, 1 / self._powers) * self.units + self.offsets

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its part for JSON, and its arrays."""
        arrays = {key: value for key, value in vars(self).items() if isinstance(value, np.ndarray)}
        columns = [dataclasses.asdict(column) for column in self.columns]
        return {"columns": columns, "names_heading": self.names_heading, "bounded": self.bounded}, arrays

    @classmethod
    def restore(cls, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Schema":
        """The inverse of `stored`."""
        columns = tuple(Column(**column | {"words": tuple(column["words"])}) for column in about["columns"])
        return cls(columns, about["names_heading"], about["bounded"], **arrays)


def _numbers(columns: Sequence[Column]) -> Bool[np.ndarray, " A"]:
    return np.array([column.kind == "number" for column in columns for _ in column.attributes], bool)


def _power(values: Values, powers: Float[np.ndarray, " A"]) -> Values:
    return np.sign(values) * np.abs(values) ** powers


def _range(values: Values) -> tuple[Float[np.ndarray, " A"], Float[np.ndarray, " A"]]:
    low, high = (np.nan_to_num(extreme.reduce(values, 0)).astype(float) for extreme in (np.fmin, np.fmax))
    return low, high


def _logarithm(values: Values, where: Bool[np.ndarray, " A"], low: Float[np.ndarray, " A"]) -> Values:
    result = values.astype(float)
    result[:, where] = np.log(np.maximum(result[:, where], low[where] / 1e3))
    return result
