"""A base for values that do not change once built."""

from typing import Any

import numpy as np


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

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**{name: _owned(value) for name, value in state.items()})


def _owned(value: Any) -> Any:
    return np.array(value) if isinstance(value, np.ndarray) else value
