"""Shows a plan: its terms, its reason and its earlier versions."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.wording import listed
from evallog.results import Plan
from evallog.results.shapes import PlanRow
from evallog.results.views.phrases import day, terms_text, when


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield Heading(f"Plan for {plan.experiment}, version {plan.version}")
    made = f"{when(plan.recorded_at)} by {plan.recorded_by}"
    facts = [("Terms", terms_text(vars(plan))), ("Reason", plan.rationale)]
    facts += [(f"For {label}", reason) for label, reason in (plan.label_rationales or {}).items()]
    if plan.reviewers:
        facts += [
            ("Reviewers", listed(plan.reviewers)),
            ("Protects", listed(plan.protected_aliases)),
        ]
    yield Facts([*facts, ("Made", made)])
    if plan.descriptions:
        yield Heading("For the model card")
        yield Facts(list(plan.descriptions.items()))
    if len(plan.versions) > 1:
        rows = [
            [
                str(version["version"]),
                day(version["recorded_at"]),
                version["recorded_by"],
                _version_terms(version),
                version["amendment"] or version["rationale"],
            ]
            for version in plan.versions
        ]
        yield Grid(["version", "date", "by", "terms", "reason"], rows, (2, 3, 4))
    yield from (Text(note, "info") for note in plan.notes)


def _version_terms(version: PlanRow) -> str:
    """Return the terms of one version of a plan, followed by its reviewers if it names any."""
    if not version["reviewers"]:
        return terms_text(version)
    return f"{terms_text(version)}; reviewed by {listed(version['reviewers'])}"
