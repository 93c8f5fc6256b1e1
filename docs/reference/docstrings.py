"""Gives the reference the descriptions that exist only once jaxlik is imported, and rejects faulty docstrings."""

import logging

import griffe

from jaxlik import families


class FailOnWarning(logging.Handler):
    """Zensical's strict mode ignores the warnings of mkdocstrings, such as of an argument that no longer exists."""

    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(record.getMessage())


logging.getLogger("mkdocs.plugins").addHandler(FailOnWarning(logging.WARNING))


class RuntimeDocstrings(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: object) -> None:
        if mod.path == families.__name__:
            mod.exports = list(families.__all__)

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if attr.docstring:
            return
        if attr.parent.path == families.__name__ and attr.name in families.ALL:
            family = families.ALL[attr.name]
            arguments = ", ".join(f"`{name}`" for name in family.arguments)
            support = "whole numbers from 0 to `trials`" if "trials" in family.known else family.support
            attr.docstring = griffe.Docstring(f"A family of {support}, with {arguments}.")
        elif attr.parent.is_class and "class-attribute" in attr.labels:
            value = getattr(griffe.dynamic_import(attr.parent.path), attr.name, None)
            if isinstance(value, property) and value.__doc__:
                attr.docstring = griffe.Docstring(value.__doc__)
