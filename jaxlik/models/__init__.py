"""The built-in models. They use only what `jaxlik.extend`, `jaxlik.families` and `jaxlik.special` offer to anyone."""

from jaxlik.models import results  # noqa: F401 (it gives the results their methods)
