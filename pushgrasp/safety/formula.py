"""Formulas of signal temporal logic, with every `not` pushed down to the comparisons.

In this negation normal form, robustness is monotonic in every subformula, so a lower bound on each
comparison gives a lower bound on the formula.
"""

from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Arithmetic:
    operation: str
    """One of add, subtract, multiply, abs, sqrt and pow."""
    operands: tuple[Term, ...]


type Term = float | str | Arithmetic
"""A number, a signal's name, or arithmetic on them."""


def collect_signals(term: Term) -> frozenset[str]:
    """Return the names of the signals in `term`."""
    if isinstance(term, Arithmetic):
        return frozenset().union(*map(collect_signals, term.operands))
    return frozenset([term] if isinstance(term, str) else [])


@dataclass(frozen=True, eq=False)
class Comparison:
    """`slack >= 0`, or `slack > 0` if strict."""

    slack: Term
    strict: bool
    text: str = ""
    """The source text."""
    temporal = False

    @cached_property
    def signals(self) -> frozenset[str]:
        return collect_signals(self.slack)

    def negate(self) -> Comparison:
        return Comparison(Arithmetic("subtract", (0.0, self.slack)), not self.strict, self.text)


@dataclass(frozen=True, eq=False)
class _Compound:
    """An operator or its dual, selected by `is_universal`. Negation swaps the two."""

    parts: tuple[Formula, ...]
    is_universal: bool

    @cached_property
    def signals(self) -> frozenset[str]:
        return frozenset().union(*(part.signals for part in self.parts))

    def _negate_parts(self) -> tuple[Formula, ...]:
        return tuple(part.negate() for part in self.parts)


@dataclass(frozen=True, eq=False)
class Junction(_Compound):
    """`and` if `is_universal`, else `or`."""

    @cached_property
    def temporal(self) -> bool:
        return any(part.temporal for part in self.parts)

    def negate(self) -> Junction:
        return Junction(self._negate_parts(), not self.is_universal)


@dataclass(frozen=True, eq=False)
class Window(_Compound):
    """A temporal operator over the steps `first` to `last` ahead, both included.

    With one part it is `always` if `is_universal`, else `eventually`. With two it is release, else `until`.
    """

    first: int = 0
    last: float = float("inf")
    temporal = True

    def negate(self) -> Window:
        return replace(self, parts=self._negate_parts(), is_universal=not self.is_universal)


Formula = Comparison | Junction | Window


@dataclass(frozen=True, eq=False)
class Rule:
    """One formula of a specification."""

    formula: Formula
    text: str
    line: int

    def __str__(self) -> str:
        return f"`{self.text}` (line {self.line})"
