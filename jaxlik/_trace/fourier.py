"""Short Fourier transforms as products with constant matrices."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlik._trace.program import Step, Value
from jaxlik._trace.rewrite import NeedsLength, Writer
from jaxlik._trace.symbolic import is_symbolic

LONGEST = 1024  # beyond this, XLA's fast transform wins


def is_short(step: Step) -> bool:
    lengths = step.params["fft_lengths"]
    if len(lengths) == 1 and is_symbolic(lengths[0]):
        raise NeedsLength
    return len(lengths) == 1 and lengths[0] <= LONGEST


def transform(writer: Writer, step: Step, parts: Sequence[Value]) -> list[Value]:
    """The parts of a transform along the last axis. Each is marked as worth keeping, since it is a sum for each row."""
    kind, (length,) = lax.FftType(step.params["fft_type"]).name, step.params["fft_lengths"]
    images = [
        getattr(np.fft, kind.lower())(unit * np.eye(int(parts[0].shape[-1])), length) for unit in (1, 1j)[: len(parts)]
    ]

    def products(*arrays: Array) -> list[Array]:
        sides = (np.real,) if kind == "IRFFT" else (np.real, np.imag)
        terms = (
            [jnp.inner(a, side(image).T.copy()) for a, image in zip(arrays, images, strict=True)] for side in sides
        )
        return [sum(rest, first) for first, *rest in terms]

    sums = writer.call(products, *parts)
    kept = [Value(value.shape, value.dtype) for value in sums]
    writer.steps += [Step("kept", [old], [new], {}, jnp.asarray) for old, new in zip(sums, kept, strict=True)]
    return kept
