"""The figures of a table by model and column, and how the columns compare."""

from collections.abc import Iterable, Mapping

from printing import header, mean, naming, row


def least(figures: Iterable[float | None]) -> float | None:
    return min((figure for figure in figures if figure is not None), default=None)


def most(figures: Iterable[float | None]) -> float | None:
    return max((figure for figure in figures if figure is not None), default=None)


class Column:
    def __init__(self, title: str, form: str) -> None:
        self.title, self.form = title, form
        self.figures: dict[str, float] = {}  # a model whose result does not count is absent

    def cell(self, name: str) -> str:
        return self.form.format(self.figures[name]) if name in self.figures else "none"

    def over(self, other: "Column") -> dict[str, float]:
        """The ratio, for each model that is in both."""
        return {name: figure / other.figures[name] for name, figure in self.figures.items() if other.figures.get(name)}


class Scores:
    def __init__(self, *columns: Column, first: str = "Model") -> None:
        self._columns = columns
        header(first, *(column.title for column in columns))

    def add(self, name: str, *figures: float | None) -> None:
        for column, figure in zip(self._columns, figures, strict=True):
            if figure is not None:
                column.figures[name] = figure
        row(name, *(column.cell(name) for column in self._columns))

    def add_means(self, title: str, ratios: Mapping[Column, Mapping[str, float]]) -> None:
        """A row with the geometric mean of some ratios, each below its column."""
        row(title, *(mean(ratios.get(column, {}).values()) for column in self._columns))


def behind(where: str, leads: Mapping[str, float]) -> str:
    return naming(f"Behind {where}", (f"{name} ({lead:.2f}x)" for name, lead in leads.items() if lead < 1))


def columns(form: str, *titles: str) -> list[Column]:
    return [Column(title, form) for title in titles]
