"""Questions about JAX's arrays and devices that only its less stable interfaces answer."""

import jax


def is_traced(value: object) -> bool:
    """Whether a value stands for an array inside `jit`, `grad` or `vmap`, and so has no contents."""
    return isinstance(value, jax.core.Tracer)


def address_of(array: jax.Array) -> int:
    """Where the array's memory starts on its device. The address holds only while the array lives."""
    return array.unsafe_buffer_pointer()


def is_cuda(device: jax.Device) -> bool:
    """Whether NVIDIA's driver runs the device. The platform is "gpu" for AMD's cards too."""
    return "cuda" in device.client.platform_version.lower()
