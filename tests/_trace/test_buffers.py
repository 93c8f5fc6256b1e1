"""What JAX says of its arrays and devices."""

import ctypes
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlik._trace.buffers import address_of, is_cuda, is_traced

CPU = jax.devices("cpu")[0]


def test_only_values_inside_a_transformation_are_traced():
    assert jax.jit(lambda x: is_traced(x))(1.0)
    assert not any(map(is_traced, (1.0, np.ones(2), jnp.ones(2), None)))


def test_an_address_holds_the_arrays_numbers():
    array = jax.device_put(np.array([1.5, -2.0]), CPU).block_until_ready()
    assert list((ctypes.c_double * 2).from_address(address_of(array))) == [1.5, -2.0]


@pytest.mark.parametrize(("version", "expected"), [("PJRT C API\ncuda 13000", True), ("rocm 60400", False)])
def test_only_nvidias_devices_are_cuda(version, expected):
    assert is_cuda(SimpleNamespace(client=SimpleNamespace(platform_version=version))) is expected
    assert not is_cuda(CPU)
