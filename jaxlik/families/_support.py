"""The values that a response can take."""

import math
from typing import Any, NamedTuple


class Support(NamedTuple):
    """An interval. Its ends may be arrays, with one entry for each row."""

    lower: Any = -math.inf
    upper: Any = math.inf
    closed: tuple[bool, bool] = (False, False)
    discrete: bool = False  # whole numbers only
    atom: bool = False  # the lower end has a probability of its own
    example: float = 0.5  # a value that stands in for those outside, where every formula is finite

    def contains(self, y: Any) -> Any:
        inside = (y >= self.lower) if self.closed[0] else (y > self.lower)
        inside &= (y <= self.upper) & (y < math.inf) if self.closed[1] else (y < self.upper)
        return inside & (y.__array_namespace__().floor(y) == y) if self.discrete else inside

    def divides(self, y: Any) -> Any:
        """Whether there is probability both at or below y and above it."""
        return ((y >= self.lower) if self.atom else (y > self.lower)) & (y < self.upper)

    def __str__(self) -> str:
        ends = [
            f"{'at least' if self.closed[0] else 'above'} {self.lower:g}" if self.lower > -math.inf else "",
            f"{'at most' if self.closed[1] else 'below'} {self.upper:g}" if self.upper < math.inf else "",
        ]
        kind = "whole numbers" if self.discrete else "finite numbers"
        return f"{kind} that are {' and '.join(filter(None, ends))}" if any(ends) else kind


REAL = Support()
POSITIVE = Support(0.0)
NON_NEGATIVE = Support(0.0, closed=(True, False))
UNIT = Support(0.0, 1.0)
COUNTS = Support(0.0, closed=(True, True), discrete=True, atom=True, example=0.0)
