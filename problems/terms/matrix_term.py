"""The terms that are a norm, or another support function, of an affine map of M."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from .matrix_loss import MatrixLoss
from .term import Term

if TYPE_CHECKING:
    from ..maps.symbol import Modelled, Symbol


class MatrixTerm(Term):
    """A term that is a norm, or another support function, of an affine map of M.

    A subclass gives `matrix_loss` and `expression_of`, as docs/adding-a-term.md shows.
    """

    @abstractmethod
    def matrix_loss(self, p: int, diagonal: bool) -> MatrixLoss:
        """Return the term on (p, p) matrices, or on the diagonal ones."""

    @abstractmethod
    def expression_of(self, residuals: Any, p: int, diagonal: bool) -> Any:
        """Return the term for cvxpy, given its map's (k,) residuals as a variable."""

    def as_loss(self, p: int, diagonal: bool) -> MatrixLoss | None:
        loss = self.matrix_loss(p, diagonal)
        return loss if loss.box is None or loss.box.upper.any() else None

    def is_conic(self, p: int, diagonal: bool) -> bool:
        return self.matrix_loss(p, diagonal).box is not None

    def check(self, n: int, p: int) -> None:
        """Any data will do, unless a subclass says otherwise."""

    def expression(self, M: "Symbol") -> "Modelled":
        import cvxpy as cp

        mapped = self.matrix_loss(len(M.basis), M.diagonal).map.expression(M)
        residuals = cp.Variable(mapped.shape)
        return self.expression_of(residuals, len(M.basis), M.diagonal), [mapped == residuals]
