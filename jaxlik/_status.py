"""The outcomes of a fit."""

import enum


class Status(enum.IntEnum):
    """The status codes of `Model.solve`. A `Fit` gives the name in lower case."""

    OK = 0
    ON_BOUND = 1
    NOT_SMOOTH = 2
    SUPPORT_EDGE = 3
    NOT_IDENTIFIED = 4
    NO_FINITE_MAXIMUM = 5
    PRECISION = 6
    MAX_ITERATIONS = 7
    NOT_A_MAXIMUM = 8
    BAD_DERIVATIVE = 9
    UNBOUNDED = 10
    BAD_START = 11
    MISSING_DATA = 12
    NO_DATA = 13


# The codes are ordered by how much of a result survives.
LAST_CONVERGED = Status.SUPPORT_EDGE
LAST_WITH_CRITERIA = Status.PRECISION
LAST_WITH_POINT = Status.BAD_DERIVATIVE
