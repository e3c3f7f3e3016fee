"""The base class of all results, which turns a result into a dict, a table or text."""

import copy
import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, dataclass_transform

if TYPE_CHECKING:
    import pandas as pd

    from evallog.basics.blocks import Block


# Results are not real dataclasses, because creating some twenty would slow every command's start.
@dataclass_transform(kw_only_default=True)
class Result:
    """The outcome of one call to a method of `Log`.

    `to_dict()` returns what the matching command prints with --json.
    """

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def _keys(cls) -> list[str]:
        return [key for base in reversed(cls.__mro__) for key in inspect.get_annotations(base)]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, as the matching command prints it with --json."""
        return {key: _as_json(getattr(self, key)) for key in self._keys()}

    def _flat_row(self) -> dict[str, Any]:
        return self.to_dict()

    def to_markdown(self) -> str:
        """Return the result as Markdown, as the matching command prints it with --md."""
        return str(_present().markdown(self.blocks()))

    def to_text(self, *, full: bool = False) -> str:
        """Return the text that the matching command prints; with `full`, as with --full."""
        from evallog.results.views.summaries import screen_lines

        return "".join(f"{line.text}\n" for line in screen_lines(self, full=full))

    def to_frame(self) -> "pd.DataFrame":
        """Return the result's main table as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.table())

    def blocks(self, *, notes: bool = True) -> Iterable["Block"]:
        """Return the blocks of text in which the result is shown."""
        return list(_present().blocks(self, notes=notes))

    def table(self) -> list[dict[str, Any]]:
        """Return the result's main table as a list of flat rows."""
        return list(_present().table(self))

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self._keys()}

    def __repr__(self) -> str:
        return f"<evallog.{type(self).__name__}: {_present().sentence(self)}>"

    def _repr_html_(self) -> str:
        return str(_present().html(self))


def _present() -> Any:
    """Load the views on first use, so that a command which shows no result does not wait."""
    from evallog.results.views import present

    return present


def _as_json(value: Any) -> Any:
    """Return a copy of a result's attribute, in which any inner results have become dicts."""
    if isinstance(value, list) and value and isinstance(value[0], Result):
        return [result.to_dict() for result in value]
    if isinstance(value, dict) and isinstance(next(iter(value.values()), None), Result):
        return {name: result.to_dict() for name, result in value.items()}
    return copy.deepcopy(value)
