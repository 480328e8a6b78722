"""What every result has that can be laid out as a table: a data frame, and its picture in a notebook."""

import html
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dualmode.errors import InputError, printable, unknown_name

if TYPE_CHECKING:
    import pandas as pd

Row = TypeVar("Row", bound=tuple[float, ...])

_MOST_ROWS = 60
_FORMULA_START = re.compile(r"[\t\r']|\s*[=+\-@]")


class Tabular:
    """A result with a `to_frame`. A notebook shows that, under the result's one-line `repr`."""

    def to_frame(self) -> "pd.DataFrame":
        raise NotImplementedError

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(
            max_rows=_MOST_ROWS, max_cols=_MOST_ROWS, float_format="{:.4g}".format
        )
        # The classes keep a notebook from reading the dollar signs in a name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(repr(self))}</p>{table}</div>'


class _NoSuchRow(InputError, KeyError):
    """A mapping must raise a `KeyError`."""

    def __str__(self) -> str:
        return printable(self.args[0])


class Rows(Tabular, Mapping[str, Row]):
    """A result that is a named tuple of numbers for each of some names."""

    row_kind: str

    def __init__(self, rows: Mapping[str, Row], columns: Sequence[str]) -> None:
        self._rows, self._columns = dict(rows), columns

    def __getitem__(self, name: str) -> Row:
        if name not in self._rows:
            raise _NoSuchRow(str(unknown_name(self.row_kind, name, self._rows)))
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def to_frame(self) -> "pd.DataFrame":
        numbers = np.reshape(list(self.values()), (-1, len(self._columns))).T
        return frame(dict(zip(self._columns, numbers, strict=True)), {self.row_kind: list(self)})


def frame(
    columns: Mapping[str, ArrayLike], index: Mapping[str, Sequence[object] | np.ndarray]
) -> "pd.DataFrame":
    """A data frame whose rows are all combinations of the `index` labels, the last changing fastest."""
    import pandas as pd

    rows = pd.MultiIndex.from_product(list(index.values()), names=list(index))
    data = {name: np.asarray(values).reshape(-1) for name, values in columns.items()}
    return pd.DataFrame(data, rows if len(index) > 1 else rows.get_level_values(0))


def with_error(value: float, error: float) -> str:
    """The value, down to the second digit of its error.

    >>> with_error(1.23456, 0.0789), with_error(1234.5, 120), with_error(2.0, 0.0)
    ('1.235 ± 0.079', '1234 ± 120', '2')
    """
    if error == 0:
        return f"{value:.4g}"
    return f"{rounded_to(value, error)} ± {rounded_to(error, error, otherwise='.2g')}"


def rounded_to(value: float, error: float, otherwise: str = ".4g") -> str:
    """The value, down to the second digit of the error; or in the format `otherwise`, if that is extreme."""
    if not 1e-8 < error < 1e8:
        return f"{value:{otherwise}}"
    decade = math.floor(math.log10(float(f"{error:.1e}")))  # that of 0.0997 is that of 0.10
    return f"{value:z.{max(0, 1 - decade)}f}"


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return f"'{text}" if _FORMULA_START.match(text) else text


def counted(count: int, noun: str) -> str:
    """As in "1 bin" and "2 bins"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(texts: Sequence[str], most: int = 5) -> str:
    """A list that stays short."""
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
