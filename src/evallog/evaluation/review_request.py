"""Checks what a `plan` command says about reviewers and protected aliases.

These are part of a plan, but no terms of it: they move neither a threshold nor a ranking.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.entries.events import PlanVersion
from evallog.errors import InputError

# The words that `unset` takes besides the terms.
REVIEW_KEYWORDS = ("reviewer", "protect")
_ALWAYS_PROTECTED = "champion"

Names = str | Iterable[str] | None


def _names(given: Names, keyword: str, unset: list[str]) -> list[str] | None:
    """Return the names given for an option: sorted, empty if it is unset, or None if not given."""
    names = sorted({values.name(name, option(keyword)) for name in values.several(given)})
    if keyword not in unset:
        return names or None
    if names:
        raise InputError(f"{option(keyword)} is both set and unset. Give only one of the two.")
    return []


@dataclass(frozen=True)
class ReviewRequest:
    """The reviewers and protected aliases that a command names. None keeps those of the plan."""

    reviewers: list[str] | None = None
    protected: list[str] | None = None

    @classmethod
    def of(cls, reviewer: Names, protect: Names, unset: list[str]) -> Self:
        """Check the names that the user gave, and return them as a request."""
        request = cls(_names(reviewer, "reviewer", unset), _names(protect, "protect", unset))
        for alias in request.protected or ():
            if "@" in alias:
                raise InputError(
                    f"{option('protect')} {quoted(alias)} cannot hold an @; give the part after it."
                )
        for keyword, names in (("reviewer", request.reviewers), ("protect", request.protected)):
            for name in names or ():
                if "," in name:
                    raise InputError(
                        f"{option(keyword)} {quoted(name)} looks like several names in one. Give "
                        "each name separately."
                    )
        return request

    def applied_to(self, plan: PlanVersion) -> PlanVersion:
        """Return a plan version with the requested reviewers and protected aliases."""
        reviewers = plan.reviewers if self.reviewers is None else self.reviewers
        protected = plan.protected_aliases if self.protected is None else self.protected
        if reviewers:
            aliases = sorted({_ALWAYS_PROTECTED, *(protected or ())})
            return replace(plan, reviewers=reviewers, protected_aliases=aliases)
        if self.protected:
            raise InputError(
                f"{option('protect')} needs {option('reviewer')} too, since only a reviewer can "
                "approve a run for a protected alias."
            )
        return replace(plan, reviewers=None, protected_aliases=None)

    @property
    def flags(self) -> list[str]:
        """Return the words with which a shell command makes this request."""
        words = []
        for keyword, names in (("reviewer", self.reviewers), ("protect", self.protected)):
            if names == []:
                words += ["--unset", keyword]
            for name in names or ():
                words += [f"--{keyword}", name]
        return words
