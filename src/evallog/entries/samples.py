"""The entry that says which rows of an unlabelled set were drawn for labelling."""

from dataclasses import dataclass
from typing import NamedTuple

from evallog.entries.base import Event


class Stratum(NamedTuple):
    """A part of a set whose rows the submitted models treat alike, and the rows drawn from it."""

    # What the rows have in common, in words: "gbm alerts".
    name: str
    rows: int
    # How many of the rows have been drawn, in this draw and in earlier draws on the set.
    labels: int
    # The rows that this draw added, as their places among the submitted rows, which are sorted by
    # the hashes of their ids. The places are 32-bit little-endian integers, in base64.
    added: str


@dataclass(frozen=True, kw_only=True)
class Sample(Event):
    """One random choice of rows to label, from a test set whose submitted scores await labels.

    A later choice on the same set adds further rows.
    """

    test_set: str
    # The fingerprint of the submitted ids.
    fingerprint: str
    # The hexadecimal number from which each row's place in the random order follows.
    seed: str
    strata: list[Stratum]
    # Some ids are written with a guard, so that a spreadsheet does not run them as formulas. This
    # maps the hash of each such spelling to the hash of the id, both in hexadecimal.
    guarded_ids: dict[str, str] | None = None
    # The number of rows in the user's table that no submission scored, if there were any.
    withheld: int | None = None

    @property
    def rows(self) -> int:
        """Return the number of rows in the whole set that the sample was drawn from."""
        return sum(stratum.rows for stratum in self.strata)

    @property
    def labels(self) -> int:
        """Return the number of rows drawn for labelling, in this draw and in earlier draws."""
        return sum(stratum.labels for stratum in self.strata)
