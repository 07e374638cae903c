"""Expressions over the columns of a row."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._errors import OptionError

Constant: TypeAlias = bool | int | float | str | datetime.date | np.generic
Operand: TypeAlias = "Expression | Constant"


class Expression:
    """A computation on columns, which the engine runs. Make one with :func:`col`.

    Combine conditions with ``&``, ``|`` and ``~``, and put each comparison in parentheses. A
    missing operand gives a missing result, and a filter keeps only the rows that are true.
    """

    __module__ = "headrace"
    # Keeps NumPy's scalars from making an array of it.
    __array_ufunc__ = None

    def __init__(
        self, operation: str, value: bool | int | float | str, *operands: Expression
    ) -> None:
        self._parts = (operation, value, *operands)
        self._native: _native.Expression = _native.Expression(
            operation, value, [each._native for each in operands]
        )

    def is_null(self) -> Expression:
        """Whether the value is missing: null, NaN or empty text."""
        return Expression("is_null", False, self)

    def is_in(self, values: Iterable[Constant]) -> Expression:
        if isinstance(values, str):
            raise OptionError(f"is_in takes a list of values, as in is_in([{values!r}]).")
        return Expression("is_in", False, self, *map(_constant, values))

    def __eq__(self, other: Operand) -> Expression:  # type: ignore[override]
        return _binary("==", self, other)

    def __ne__(self, other: Operand) -> Expression:  # type: ignore[override]
        return _binary("!=", self, other)

    def __lt__(self, other: Operand) -> Expression:
        return _binary("<", self, other)

    def __le__(self, other: Operand) -> Expression:
        return _binary("<=", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return _binary(">", self, other)

    def __ge__(self, other: Operand) -> Expression:
        return _binary(">=", self, other)

    def __add__(self, other: Operand) -> Expression:
        return _binary("+", self, other)

    def __radd__(self, other: Operand) -> Expression:
        return _binary("+", other, self)

    def __sub__(self, other: Operand) -> Expression:
        return _binary("-", self, other)

    def __rsub__(self, other: Operand) -> Expression:
        return _binary("-", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return _binary("*", self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return _binary("*", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return _binary("/", self, other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return _binary("/", other, self)

    def __mod__(self, other: Operand) -> Expression:
        return _binary("%", self, other)

    def __rmod__(self, other: Operand) -> Expression:
        return _binary("%", other, self)

    def __and__(self, other: Operand) -> Expression:
        return _binary("&", self, other)

    def __rand__(self, other: Operand) -> Expression:
        return _binary("&", other, self)

    def __or__(self, other: Operand) -> Expression:
        return _binary("|", self, other)

    def __ror__(self, other: Operand) -> Expression:
        return _binary("|", other, self)

    def __invert__(self) -> Expression:
        return Expression("~", False, self)

    def __neg__(self) -> Expression:
        return _binary("-", 0, self)

    def __bool__(self) -> bool:
        raise OptionError(
            f"{self!r} has a value for each row, so 'and', 'or', 'not', 'in' and a < x < b cannot "
            "use it. Use &, |, ~ and is_in, with each comparison in parentheses."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, self._parts

    def __repr__(self) -> str:
        return self._native.text()


def col(name: str) -> Expression:
    """Return the expression that stands for a column.

    Example:
        >>> data.filter((col("country") == "NZ") & (col("day") >= "2024-06-01"))
    """
    return Expression("column", str(name))


def _binary(operation: str, *operands: Operand) -> Expression:
    return Expression(
        operation,
        False,
        *(each if isinstance(each, Expression) else _constant(each) for each in operands),
    )


def _constant(value: object) -> Expression:
    if isinstance(value, np.datetime64):
        value = str(
            value.astype("M8[ns]" if np.datetime_data(value.dtype)[0] == "ns" else "M8[us]")
        )
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, datetime.date):
        value = value.isoformat()
    if value is None:
        raise OptionError(
            "None is a missing value, and so equals nothing. Test for it with is_null()."
        )
    if not isinstance(value, bool | int | float | str):
        raise OptionError(
            f"An expression cannot hold a {type(value).__name__}. Use a number, text or a date."
        )
    return Expression("value", value)
