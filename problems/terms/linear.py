"""A linear cost."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats
from ..support.psd import scaled_factor, triangular_root
from .regulariser import Regularisation, Regulariser
from .term import Structure

if TYPE_CHECKING:
    from .symbol import Modelled, Symbol


class Linear(Regulariser):
    """The cost <C, M>.

    Parameters
    ----------
    C : array_like, shape (p, p)
        Symmetric and positive semidefinite.
    """

    structure = Structure.QUADRATIC
    C: Floats
    _root: Floats  # C = root' root. A builder's root keeps digits that C has lost.

    def __init__(self, C: ArrayLike):
        C = checks.as_psd(C, "C")
        self._set(C=C, _root=scaled_factor(C).T)

    @classmethod
    def _of_differences(cls, differences: Floats) -> "Linear":
        """Return the sum of the squared lengths of (m, p) vectors."""
        term = cls.__new__(cls)
        root = triangular_root(differences)
        term._set(C=root.T @ root, _root=root)
        return term

    def check(self, n: int, p: int) -> None:
        checks.as_square(self.C, "C", p)

    def regularisation(self, p: int, diagonal: bool) -> Regularisation:
        return Regularisation(self._root, diagonal)

    def expression(self, M: "Symbol") -> "Modelled":
        root = self._root @ M.basis
        return M.inner(root.T @ root), []
