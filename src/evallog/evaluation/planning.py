"""Plans: their terms, their written reason, and amendments."""

import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

from evallog.basics import values
from evallog.basics.wording import flag, listed, quoted
from evallog.entries.events import PlanVersion
from evallog.entries.terms import PLAN_METRICS, TERMS, UNSET, PromoteOn, Terms
from evallog.errors import InputError, Refused

_LEAST_LETTERS = 12
_LEAST_DIFFERENT = 5
_OPEN_RATES = ("recall_confidence", "deploy_prevalence")
_RATES = ("min_recall", "min_precision", "min_specificity")
# A term, and the one that it means nothing without.
_NEEDS = [
    ("recall_confidence", "min_recall"),
    ("max_alerts_per_day", "events_per_day"),
    ("cost_fn", "cost_fp"),
    ("cost_fp", "cost_fn"),
]


def is_a_reason(text: str) -> bool:
    """Long enough to say why. A syllable or ideograph counts double; a repeated word, once."""
    letters = [
        character
        for word in dict.fromkeys(text.casefold().split())
        for character in word
        if unicodedata.category(character)[0] in "LM"
    ]
    length = sum(2 if unicodedata.east_asian_width(each) == "W" else 1 for each in letters)
    return length >= _LEAST_LETTERS and len(set(letters)) >= _LEAST_DIFFERENT


def _reason(text: str | None, option: str, experiment: str) -> str:
    written = values.text(text or "", option).strip()
    if is_a_reason(written):
        return written
    seen = (
        f"{option} {quoted(written)} is too short to be a reason"
        if written
        else f"{option} is missing"
    )
    example = '--beta 2 --rationale "A missed failure loses data; a false alarm costs a review."'
    if option == "--amend":
        example = '--min-recall 0.8 --amend "The contract now requires it."'
    raise Refused(
        f"{seen}. Say in a sentence "
        f"{'why the plan changes' if option == '--amend' else 'which mistake costs more, and why'}:"
        f"\n  evallog plan {shlex.quote(experiment)} {example}",
        "rationale-missing",
    )


def _term(name: str, value: Any) -> Any:
    option = flag(name)
    if name == "metric":
        return values.choice(value, option, PLAN_METRICS)
    if name == "promote_on":
        return values.choice(str(value).replace("_", "-"), option, get_args(PromoteOn))
    if name in ("require_verified", "require_blind"):
        return values.boolean(value, option)
    if name == "max_test_looks":
        return values.whole(value, option, 1)
    if name in _OPEN_RATES or name in _RATES:
        return values.number(value, option, 0, 1, ends=name in _RATES)
    if name == "beta":
        return values.number(value, option, 0, ends=False)
    return values.number(value, option, 0, 1e18, ends=name.startswith("cost"))


def _coherent(terms: Terms) -> Terms:
    for name, needed in _NEEDS:
        if getattr(terms, name) is not None and getattr(terms, needed) is None:
            raise InputError(f"{flag(name)} needs {flag(needed)} too.")
    if terms.metric == "expected_cost" and terms.cost_fn is None:
        raise InputError("--metric expected_cost needs --cost-fn and --cost-fp.")
    if terms.require_blind and terms.promote_on_folds:
        raise InputError("A plan with --require-blind cannot promote on cross-validation.")
    if terms.cost_fn == terms.cost_fp == 0:
        raise InputError("--cost-fn and --cost-fp cannot both be 0.")
    if terms.recall_confidence is not None and terms.min_recall in (0, 1):
        raise InputError("With --recall-confidence, --min-recall must be above 0 and below 1.")
    return terms


def describe_changes(changes: Mapping[str, tuple[Any, Any]]) -> str:
    def shown(value: Any) -> str:
        return "none" if value is None else str(values.plain(value)).lower()

    return listed(f"{name} {shown(old)} → {shown(new)}" for name, (old, new) in changes.items())


@dataclass(frozen=True)
class PlanRequest:
    experiment: str
    # The terms that the user spelled out, by name. None removes one.
    stated: dict[str, Any]
    rationale: str | None = None
    amend: str | None = None

    @classmethod
    def of(
        cls,
        experiment: str,
        terms: Mapping[str, Any],
        rationale: str | None,
        amend: str | None = None,
        unset: str | Iterable[str] | None = None,
    ) -> Self:
        experiment = values.experiment(experiment)
        stated = {name: _term(name, value) for name, value in terms.items() if value is not None}
        for word in values.several(unset):
            name = values.choice(word.lstrip("-").replace("-", "_"), "--unset", TERMS[2:])
            if name in stated:
                raise InputError(f"{flag(name)} is both set and unset.")
            stated[name] = UNSET[name]
        return cls(experiment, stated, rationale, amend)

    @property
    def says_anything(self) -> bool:
        return bool(self.stated) or self.rationale is not None or self.amend is not None

    def next_version(self, current: PlanVersion | None) -> PlanVersion | None:
        """The version to append, or None where the plan already says all that is stated."""
        if current is None:
            return self.first_version()
        wording = values.optional(_reason, self.rationale, "--rationale", self.experiment)
        reason = values.optional(_reason, self.amend, "--amend", self.experiment)
        terms = replace(current.terms, **self.stated)
        changes = terms.changes_from(current.terms)
        if reason is None and changes:
            raise _conflict(current, changes)
        if reason is None or (not changes and wording in (None, current.rationale)):
            return None
        # The old rationale argued for the old objective, so it cannot stand for the new one.
        inherited = reason if changes.keys() & {"beta", "metric"} else current.rationale
        return PlanVersion(
            experiment=self.experiment,
            version=current.version + 1,
            terms=_coherent(terms),
            rationale=wording or inherited,
            amendment=reason,
        )

    def first_version(self) -> PlanVersion:
        if self.amend is not None:
            raise InputError(
                f"{quoted(self.experiment)} has no plan to amend. Leave out --amend to make one."
            )
        if "beta" not in self.stated and self.stated.get("metric", "fbeta") == "fbeta":
            raise InputError(
                "A plan needs --beta: above 1 where a miss costs more than a false alarm, below 1 "
                "where a false alarm costs more."
            )
        terms = _coherent(replace(Terms(beta=1.0), **self.stated))
        rationale = _reason(self.rationale, "--rationale", self.experiment)
        return PlanVersion(experiment=self.experiment, version=1, terms=terms, rationale=rationale)


def _conflict(current: PlanVersion, changes: Mapping[str, tuple[Any, Any]]) -> Refused:
    def option(name: str, new: Any) -> str:
        if new is None or new is False:
            return f"--unset {flag(name)[2:]}"
        return flag(name) if new is True else f"{flag(name)} {values.plain(new)}"

    options = " ".join(option(name, new) for name, (_, new) in changes.items())
    return Refused(
        f"This differs from version {current.version} of the plan: {describe_changes(changes)}. "
        "Keep to the plan, or change it on the record:\n"
        f'  evallog plan {shlex.quote(current.experiment)} {options} --amend "WHY IT CHANGES"',
        "plan-conflict",
    )
