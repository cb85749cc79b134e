"""A base for values that do not change once built."""

from typing import Any, NamedTuple

import numpy as np

from .psd import is_scaled_identity, scaled_identity


class Immutable:
    """Attributes cannot be assigned, and public arrays cannot be written to."""

    def _set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            # Private arrays stay writable: numba would compile each kernel again for the others.
            if isinstance(value, np.ndarray) and not name.startswith("_"):
                value.flags.writeable = False
            self.__dict__[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        return packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**unpacked({name: _owned(value) for name, value in state.items()}))


def packed(state: dict[str, Any]) -> dict[str, Any]:
    """Return attributes for a pickle, in which a `scaled_identity` stays as small as it is."""
    return {
        name: _Identity(len(value), float(value[0, 0])) if is_scaled_identity(value) else value
        for name, value in state.items()
    }


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    """Undo `packed`."""
    return {
        name: scaled_identity(*value) if isinstance(value, _Identity) else value
        for name, value in state.items()
    }


class _Identity(NamedTuple):
    size: int
    multiple: float


def _owned(value: Any) -> Any:
    return np.array(value) if isinstance(value, np.ndarray) else value
