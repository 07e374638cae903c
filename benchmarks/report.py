"""Results, as Markdown and as JSON."""

import operator
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

Cell = str | float | None
COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    name: str
    value: float | None  # None if a run that it needs was left out or did not finish.
    comparison: Literal["at least", "at most", "under"]
    bound: float
    style: str = "{:.2f}x"

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not measured"
        return "met" if COMPARISONS[self.comparison](self.value, self.bound) else "missed"

    def cells(self) -> dict[str, str]:
        return {
            "name": self.name,
            "measured": _format(self.style, self.value),
            "needed": f"{self.comparison} {self.style.format(self.bound)}",
            "verdict": self.verdict,
        }


@dataclass
class Section:
    """One table of results and the targets that it decides."""

    title: str
    columns: dict[str, str] = field(default_factory=dict)  # Each heading, with its cells' format.
    rows: list[list[Cell]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    note: str = ""

    def markdown(self) -> str:
        results = [list(map(_format, self.columns.values(), row)) for row in self.rows]
        targets = [list(target.cells().values()) for target in self.targets]
        parts = (
            f"## {self.title}",
            textwrap.fill(self.note, 100, break_on_hyphens=False),
            markdown_table(list(self.columns), results),
            markdown_table(["Target", "Measured", "Needed", "Verdict"], targets),
        )
        return "\n\n".join(filter(None, parts)) + "\n"

    def json(self) -> dict[str, Any]:
        targets = [target.cells() | {"value": target.value} for target in self.targets]
        rows = [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        return {"title": self.title, "rows": rows, "targets": targets, "markdown": self.markdown()}


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def _format(style: str, cell: Cell) -> str:
    return "" if cell is None else style.format(cell)


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
