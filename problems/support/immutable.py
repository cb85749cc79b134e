"""A base for values that do not change once built."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from .psd import is_scaled_identity, scaled_identity


class Immutable:
    """Attributes cannot be assigned, and public arrays cannot be written to.

    The package's own classes are pickled in their stored forms, and a caller's as its attributes.
    """

    @classmethod
    def _holding(cls, **attributes: Any) -> Self:
        """Return an object with copies of these attributes, without the constructor's checks."""
        made = cls.__new__(cls)
        made._set(**{name: _owned(value) for name, value in attributes.items()})
        return made

    def _set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            # Private arrays stay writable: numba would compile each kernel again for the others.
            if isinstance(value, np.ndarray) and not name.startswith("_"):
                value.flags.writeable = False
            self.__dict__[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        def is_cache(name: str) -> bool:
            return name[0] == "_" and isinstance(getattr(type(self), name, None), cached_property)

        return packed({name: value for name, value in vars(self).items() if not is_cache(name)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**{name: _owned(value) for name, value in unpacked(state).items()})


def packed(value: Any) -> Any:
    """Put two numbers in place of each `scaled_identity` in a dict, which a copy would blow up."""
    if is_scaled_identity(value):
        return {"identity_size": len(value), "multiple": float(value[0, 0])}
    return {name: packed(each) for name, each in value.items()} if type(value) is dict else value


def unpacked(value: Any) -> Any:
    """Undo `packed`."""
    if type(value) is not dict:
        return value
    if value.keys() == {"identity_size", "multiple"}:
        return scaled_identity(value["identity_size"], value["multiple"])
    return {name: unpacked(each) for name, each in value.items()}


def _owned(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) and not is_scaled_identity(value)
    return np.array(value) if is_array else value
