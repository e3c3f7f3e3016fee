"""Checks the terms and the written reason of a plan, and works out what an amendment changes."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

from evallog.basics import values
from evallog.basics.features import require_combination
from evallog.basics.messages import Placeholder, flag_of, option
from evallog.basics.shell import joined_command, shell_command
from evallog.basics.terms import MONEY_METRICS, PLAN_METRICS, UNSET, PromoteOn, Terms, Unit
from evallog.basics.wording import listed, quoted
from evallog.entries.base import review_changes
from evallog.entries.events import PlanVersion
from evallog.errors import InputError, Refused
from evallog.evaluation.descriptions import Descriptions, checked_descriptions
from evallog.evaluation.label_plans import (
    check_label_terms,
    needs_multi_label_plan,
    with_label_terms,
)
from evallog.evaluation.review_request import REVIEW_KEYWORDS, Names, ReviewRequest

# A judgement: these turn away "n/a", "test" and "aaaaaaaaaaaa", and let any short sentence pass.
_LEAST_LETTERS = 12
_LEAST_DIFFERENT = 5
# A judgement: no cost or daily volume is larger, and products of such numbers stay finite.
_LARGEST_AMOUNT = 1e18
# These rates must lie strictly between 0 and 1. Those in `_RATES` may also be 0 or 1.
_OPEN_RATES = ("recall_confidence", "deploy_prevalence")
_RATES = ("min_recall", "min_precision", "min_specificity")
# The confidence in a recall floor that messages suggest, which is that of all intervals.
USUAL_CONFIDENCE = 0.95
# In each pair, the first term means nothing unless the second term is also set.
_NEEDS = [
    ("recall_confidence", "min_recall"),
    ("max_alerts_per_day", "events_per_day"),
]


def is_a_reason(text: str) -> bool:
    """Return whether a text has enough different letters to be a written reason.

    A Korean syllable or a Chinese ideograph counts as two letters, and a repeated word counts once.
    """
    letters = [
        character
        for word in dict.fromkeys(text.casefold().split())
        for character in word
        if unicodedata.category(character)[0] in "LM"
    ]
    length = sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in letters)
    return length >= _LEAST_LETTERS and len(set(letters)) >= _LEAST_DIFFERENT


def _reason(text: str | None, keyword: str, request: "PlanRequest") -> str:
    """Return a plan's rationale or an amendment's reason, or refuse one that says too little."""
    written = values.text(text or "", option(keyword)).strip()
    if is_a_reason(written):
        return written
    problem = f"{quoted(written)} is too short to be a reason" if written else "is missing"
    if keyword == "amend":
        question = 'why the plan changes, such as "The contract now requires it."'
    else:
        question = (
            'which mistake costs more, and why, such as "A missed failure loses data; a false '
            'alarm costs a review."'
        )
        request = replace(request, rationale="WHICH MISTAKE COSTS MORE")
    if request.amend is not None and not is_a_reason(str(request.amend)):
        request = replace(request, amend="WHY IT CHANGES")
    raise Refused(
        f"{option(keyword)} {problem}. Say in a sentence {question}"
        f"\n  {joined_command(request.command)}",
        "rationale-missing",
    )


def _term(name: str, value: Any) -> Any:
    """Check the value that the user gave for one term of a plan, and return it converted."""
    what = option(name)
    if name == "metric":
        return values.choice(value, what, PLAN_METRICS)
    if name == "unit":
        return values.choice(value, what, get_args(Unit))
    if name in ("cost_fn_col", "cost_fp_col"):
        return values.name(value, what)
    if name == "promote_on":
        return values.choice(str(value).replace("_", "-"), what, get_args(PromoteOn))
    if name in ("require_verified", "require_blind", "multi_label"):
        return values.boolean(value, what)
    if name == "max_test_looks":
        return values.whole(value, what, 1)
    if name in _OPEN_RATES or name in _RATES:
        return values.number(value, what, 0, 1, ends=name in _RATES)
    if name == "beta":
        return values.number(value, what, 0, ends=False)
    return values.number(value, what, 0, _LARGEST_AMOUNT, ends=name.startswith("cost"))


def _coherent(terms: Terms) -> Terms:
    """Return a plan's terms unchanged, or raise an error if they contradict each other."""
    if terms.by_incident:
        _check_incident_terms(terms)
    if terms.multi_label:
        require_combination(terms, "multi_label")
    of_labels = {label: terms.of_label(label) for label in terms.for_label or ()}
    _check_costs(terms)
    for name, needed in _NEEDS:
        if terms.by_incident and name == "max_alerts_per_day":
            # The rows' own times say how many days the alarms are spread over.
            continue
        if any(getattr(own, needed) is not None for own in of_labels.values()):
            # The plan's term serves the labels that have the needed one for themselves.
            continue
        if getattr(terms, name) is not None and getattr(terms, needed) is None:
            raise InputError(f"{option(name)} needs {option(needed)} too.")
    if terms.require_blind and terms.promote_on_folds:
        raise InputError(
            f"A plan with {option('require_blind', True)} cannot promote on cross-validation, "
            "because cross-validation needs the labels. Keep one of the two terms."
        )
    if terms.recall_confidence is not None and terms.min_recall in (0, 1):
        raise InputError(
            f"With {option('recall_confidence')}, {option('min_recall')} must be above 0 and "
            "below 1."
        )
    for label, own in of_labels.items():
        try:
            _coherent(own)
        except InputError as error:
            raise InputError(f"For label {quoted(label)}: {error.message}") from None
    return terms


def could_leave_room(terms: Terms) -> bool:
    """Return whether a plan has a recall floor without a confidence, and could be given one."""
    scopes = [terms, *map(terms.of_label, terms.for_label or ())]
    if not any(own.min_recall and own.recall_confidence is None for own in scopes):
        return False
    try:
        _coherent(replace(terms, recall_confidence=USUAL_CONFIDENCE))
    except InputError:
        return False
    return True


def _check_costs(terms: Terms) -> None:
    """Raise an error unless the plan prices both kinds of mistake, or needs no prices at all."""
    miss = [name for name in ("cost_fn", "cost_fn_col") if getattr(terms, name) is not None]
    alarm = [name for name in ("cost_fp", "cost_fp_col") if getattr(terms, name) is not None]
    if bool(miss) != bool(alarm):
        lacking, mistake = ("cost_fp", "a false alarm") if miss else ("cost_fn", "a miss")
        raise InputError(
            f"{option((miss or alarm)[0])} needs {option(lacking)} too, the cost of {mistake}. If "
            f"that differs by row, give {option(f'{lacking}_col', Placeholder('NAME'))}."
        )
    if terms.metric in MONEY_METRICS and not miss:
        raise InputError(
            f"{option('metric', terms.metric)} needs {option('cost_fn')} and "
            f"{option('cost_fp')}, or the columns that hold each row's cost "
            f"({option('cost_fn_col')}, {option('cost_fp_col')})."
        )
    if terms.cost_fn == terms.cost_fp == 0:
        raise InputError(f"{option('cost_fn')} and {option('cost_fp')} cannot both be 0.")
    if terms.metric == "savings" and 0 in (terms.cost_fn, terms.cost_fp):
        raise InputError(
            "Savings are a share of what it costs to alert on nothing or on everything, and with "
            f"a cost of 0 one of those is free. Make {option('cost_fn')} and {option('cost_fp')} "
            f"both above 0, or use {option('metric', 'expected_cost')}."
        )


def _check_incident_terms(terms: Terms) -> None:
    """Raise an error if a plan that counts incidents has a term that only makes sense for rows."""
    require_combination(terms, "incidents")
    by_rows = [
        option(name)
        for name in ("cost_fn", "cost_fp", "deploy_prevalence")
        if getattr(terms, name) is not None
    ]
    if terms.metric != "fbeta":
        by_rows.insert(0, option("metric", terms.metric))
    if by_rows:
        raise InputError(
            f"{by_rows[0]} is about rows, so it does not go with {option('unit', 'incident')}, "
            "which ranks by F-beta over incidents and alarms. Keep one of the two."
        )


def describe_changes(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """Return changes to a plan's terms as a phrase, such as "beta 2 → 1"."""
    return listed(f"{name} {values.change_text(*change)}" for name, change in changes.items())


@dataclass(frozen=True)
class PlanRequest:
    """What one command says about an experiment's plan: some terms, a reason, an amendment."""

    experiment: str
    # The terms that the user spelled out, by name. The value None removes a term.
    stated: dict[str, Any]
    rationale: str | None = None
    amend: str | None = None
    review: ReviewRequest = field(default_factory=ReviewRequest)
    # Texts for the model card, by key. They are no part of a plan's version.
    descriptions: dict[str, str] = field(default_factory=dict)
    # The labels that the terms and the rationale are for. Without any, they are the whole plan's.
    labels: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        experiment: str,
        terms: Mapping[str, Any],
        rationale: str | None,
        amend: str | None = None,
        unset: Names = None,
        *,
        reviewer: Names = None,
        protect: Names = None,
        describe: Descriptions = None,
        for_label: Names = None,
    ) -> Self:
        """Check the terms that the user gave, and return them as a request to make or amend."""
        experiment = values.experiment(experiment)
        stated = {name: _term(name, value) for name, value in terms.items() if value is not None}
        labels = tuple(values.name(name, option("for_label")) for name in values.several(for_label))
        unset_values = UNSET | {"beta": None} if labels else UNSET
        removable = (*unset_values, *REVIEW_KEYWORDS)
        removed = [
            values.choice(word.lstrip("-").replace("-", "_"), option("unset"), removable)
            for word in values.several(unset)
        ]
        for name in removed:
            if name in REVIEW_KEYWORDS:
                continue
            if name in stated:
                raise InputError(f"{option(name)} is both set and unset. Give only one of the two.")
            stated[name] = unset_values[name]
        review = ReviewRequest.of(reviewer, protect, removed)
        if labels:
            # Saying again that the plan is multi-label does no harm.
            stated = {
                name: value
                for name, value in stated.items()
                if (name, value) != ("multi_label", True)
            }
            check_label_terms(stated)
        descriptions = checked_descriptions(describe)
        return cls(experiment, stated, rationale, amend, review, descriptions, labels)

    @property
    def says_anything(self) -> bool:
        """Return whether the command states any term, rationale or amendment of the plan."""
        has_text = self.rationale is not None or self.amend is not None
        return has_text or bool(self.stated or self._other_flags)

    @property
    def _other_flags(self) -> list[str]:
        """Return the words of a shell command that give the reviewers and the descriptions."""
        words = list(self.review.flags)
        for key, text in self.descriptions.items():
            words += ["--describe", f"{key}={text}"]
        return words

    @property
    def _label_flags(self) -> list[str]:
        return [word for label in self.labels for word in ("--for-label", label)]

    @property
    def command(self) -> list[str]:
        """Return the words of the shell command that makes this request."""
        words = ["evallog", "plan", self.experiment, *self._label_flags]
        words += [*_flags(self.stated), *self._other_flags]
        for flag, text in (("--rationale", self.rationale), ("--amend", self.amend)):
            if text is not None:
                words += [flag, text]
        return words

    def next_version(
        self, current: PlanVersion | None, *, unused: bool = False
    ) -> PlanVersion | None:
        """Return the plan version to append, or None if the plan already says what is stated.

        `unused` says that the experiment has no run or submission yet.
        """
        if current is None:
            return self.first_version()
        if not self.says_anything and not self.labels:
            # Most calls of `record` end here, and comparing all the terms would slow a loop.
            return None
        wording = values.optional(_reason, self.rationale, "rationale", self)
        reason = values.optional(_reason, self.amend, "amend", self)
        if self.labels:
            return self._for_labels(current, wording, reason, unused=unused)
        terms = replace(current.terms, **self.stated)
        changes = terms.changes_from(current.terms)
        flags = _flags({name: new for name, (_, new) in changes.items()}) + self._other_flags
        if not terms.multi_label:
            terms = replace(terms, for_label=None)
        changes |= review_changes(current, self.review.applied_to(current))
        if reason is None and changes:
            raise _conflict(current, changes, flags)
        if reason is None or (not changes and wording in (None, current.rationale)):
            return None
        # The old rationale argued for the old β or metric, so the amendment's reason replaces it.
        inherited = reason if changes.keys() & {"beta", "metric"} else current.rationale
        amended = PlanVersion(
            experiment=self.experiment,
            version=current.version + 1,
            terms=_coherent(terms),
            rationale=wording or inherited,
            amendment=reason,
            reviewers=current.reviewers,
            protected_aliases=current.protected_aliases,
            label_rationales=current.label_rationales if terms.multi_label else None,
        )
        return self.review.applied_to(amended)

    def _for_labels(
        self, current: PlanVersion, wording: str | None, reason: str | None, *, unused: bool
    ) -> PlanVersion | None:
        """Return the next version, in which the named labels have their own terms and reason.

        A label's first terms are part of writing the plan, and so need no amendment's reason as
        long as the experiment is unused.
        """
        terms = _coherent(with_label_terms(current.terms, self.labels, self.stated))
        changes = terms.changes_from(current.terms)
        new_beta = any(f"beta of {label}" in changes for label in self.labels)
        if new_beta and self.stated["beta"] is not None:
            wording = wording or reason or _reason(None, "rationale", self)
        rationales = dict(current.label_rationales or {})
        if wording:
            rationales |= dict.fromkeys(self.labels, wording)
        elif new_beta:
            # A label that goes back to the plan's β goes back to the plan's reason for it.
            rationales = {
                name: text for name, text in rationales.items() if name not in self.labels
            }
        of_review = review_changes(current, self.review.applied_to(current))
        written = (current.terms.for_label or {}).keys() | (current.label_rationales or {}).keys()
        if reason is None and unused and not of_review and written.isdisjoint(self.labels):
            reason = wording or f"Gives {listed(map(quoted, self.labels))} terms of its own."
        changes |= of_review
        if reason is None and changes:
            raise _conflict(current, changes, replace(self, amend=None).command[3:])
        if reason is None or (not changes and rationales == (current.label_rationales or {})):
            return None
        amended = PlanVersion(
            experiment=self.experiment,
            version=current.version + 1,
            terms=terms,
            rationale=current.rationale,
            amendment=reason,
            reviewers=current.reviewers,
            protected_aliases=current.protected_aliases,
            label_rationales=rationales or None,
        )
        return self.review.applied_to(amended)

    def first_version(self) -> PlanVersion:
        """Return version 1 of a new experiment's plan, or raise an error if it is incomplete."""
        if self.labels:
            raise needs_multi_label_plan()
        if self.amend is not None:
            raise InputError(
                f"{quoted(self.experiment)} has no plan to amend. Leave out {option('amend')} to "
                "make one."
            )
        if "beta" not in self.stated and self.stated.get("metric", "fbeta") == "fbeta":
            raise InputError(
                f"A plan needs {option('beta')}: above 1 where a miss costs more than a false "
                "alarm, below 1 where a false alarm costs more."
            )
        terms = _coherent(replace(Terms(beta=1.0), **self.stated))
        rationale = _reason(self.rationale, "rationale", self)
        first = PlanVersion(experiment=self.experiment, version=1, terms=terms, rationale=rationale)
        return self.review.applied_to(first)


def _flags(terms: Mapping[str, Any]) -> list[str]:
    """Return the words with which a shell command gives a plan these terms, or removes them."""
    words = []
    for name, value in terms.items():
        if value is None or value is False:
            words += ["--unset", flag_of(name).removeprefix("--")]
        elif value is True:
            words.append(flag_of(name))
        else:
            words += [flag_of(name), str(values.plain(value))]
    return words


def _conflict(
    current: PlanVersion, changes: Mapping[str, tuple[Any, Any]], flags: list[str]
) -> Refused:
    """Return the refusal of terms that differ from the plan, with the command that amends it."""
    way_on = "change it on the record"
    if current.reviewers:
        way_on = f"have a reviewer ({' or '.join(current.reviewers)}) {way_on}"
    command = shell_command("plan", [current.experiment], *flags, "--amend", "WHY IT CHANGES")
    return Refused(
        f"This differs from version {current.version} of the plan: {describe_changes(changes)}. "
        f"Keep to the plan, or {way_on}:\n  {command}",
        "plan-conflict",
    )
