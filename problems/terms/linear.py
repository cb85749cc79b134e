"""A linear cost."""

from functools import cached_property
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats
from ..support.diagonal import dense
from ..support.psd import scaled_factor, triangular_root
from .regulariser import Regularisation, Regulariser

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol


class Linear(Regulariser):
    """The cost <C, M>.

    Parameters
    ----------
    C : array_like, shape (p, p)
        Symmetric and positive semidefinite.
    """

    _root: Floats  # C = root' root. A builder's root keeps digits that C has lost.

    def __init__(self, C: ArrayLike):
        C = checks.as_psd(C, "C")
        self._set(C=C, _root=dense(scaled_factor(C).T))

    @classmethod
    def _of_differences(cls, differences: Floats) -> "Linear":
        """Return the sum of the squared lengths of (m, p) vectors."""
        term = cls.__new__(cls)
        tall = len(differences) > differences.shape[1]
        term._set(_root=triangular_root(differences) if tall else differences)
        return term

    @cached_property
    def C(self) -> Floats:
        """The (p, p) matrix, which a builder's term forms only if it is asked for."""
        C = self._root.T @ self._root
        C.flags.writeable = False
        return C

    def check(self, n: int, p: int) -> None:
        if self._root.shape[1] != p:
            checks.check_square(self.C, "C", p)

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        return Regularisation(self._root, diagonal)

    def expression(self, M: "Symbol") -> "Modelled":
        root = self._root @ M.basis
        return M.inner(root.T @ root), []
