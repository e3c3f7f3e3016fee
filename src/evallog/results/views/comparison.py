"""A comparison as blocks. It ends in the verdict."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import Literal

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.wording import (
    UNDEFINED,
    amount,
    by_weight,
    counted,
    listed,
    metric_name,
    percent,
    quoted,
    rate,
    span,
)
from evallog.results import Comparison
from evallog.results.shapes import LeftOut, ModelRow, Pair
from evallog.results.views.tables import ASSUMPTION, cell_text, clusters_text, looks_text, per_day

_MOST_MODELS = 20
_MOST_PAIRS = 10


def comparison_blocks(result: Comparison) -> Iterator[Block]:
    yield Heading(f"{result.experiment}: ranked by {metric_name(result.metric, result.beta)}")
    yield Text(scope_sentence(result))
    models = result.models[:_MOST_MODELS]
    yield ranking_grid(result, models)
    if len(result.models) > len(models):
        yield Text(f"And {len(result.models) - len(models):,} more; --csv lists them all.", "quiet")
    yield from _procedure(result)
    yield beside_grid(models)
    if result.sets:
        yield sets_grid(result)
    if result.pairs:
        yield pairs_grid(result.pairs[:_MOST_PAIRS] if len(models) > 10 else result.pairs)
    yield from _params(result)
    yield from deployment_blocks(models)
    yield from group_blocks(result)
    yield from (Text(note, "info") for note in result.notes)
    yield from (Text(left_out_sentence(item), "quiet") for item in result.left_out)
    yield Text(result.verdict, "strong")


def scope_sentence(result: Comparison) -> str:
    kind = "Cross-validated" if result.cross_validated else result.split.title()
    where = f"{kind} set {result.test_set_name or result.test_set}"
    where = f"{len(result.sets)} {kind.lower()} sets, pooled" if result.sets else where
    pairing = "paired" if result.paired else "unpaired"
    rarest = result.minority_class
    of_class = "" if rarest is None else f" for the rarest class, {quoted(rarest)},"
    weighted = by_weight(result.weighted)
    averages = of_class and " Scores are macro averages; alerts and deployment are that class's."
    return (
        f"{where}: support {amount(result.support)}{weighted}"
        f"{of_class} in {counted(result.rows, 'row')} "
        f"({percent(result.prevalence)}{weighted}).{clusters_text(result.clusters)}{averages} "
        f"Plan version {result.plan_version}; 95% intervals, {pairing}."
    )


def left_out_sentence(item: LeftOut) -> str:
    models = listed(item["models"], 4)
    return (
        f"Left out {counted(item['runs'], 'run')} of {models}, {item['reason']}. See:\n  "
        f"{item['see']}"
    )


def _among_eligible(result: Comparison) -> bool:
    """Whether P(best) is shown among those that meet the floors, since some do not."""
    return len({each["floors_met"] for each in result.models}) > 1


def _procedure(result: Comparison) -> Iterator[Block]:
    told = ["P(best) is among those that meet the floors."] * _among_eligible(result)
    if result.looks:
        people = dict(Counter(each["by"] for each in result.looks).most_common())
        told.append(f"This test set has had {looks_text(people)}.")
    if blind := [each["candidate"] for each in result.models if each.get("blind")]:
        who = "All" if len(blind) == len(result.models) else f"Only {listed(blind, 4)}"
        told.append(f"{who}: blind, decided before the log had the labels.")
    if told:
        yield Text(" ".join(told), "quiet")


def ranking_grid(result: Comparison, models: list[ModelRow]) -> Grid:
    key: Literal["p_best", "p_best_eligible"] = (
        "p_best_eligible" if _among_eligible(result) else "p_best"
    )
    rows = [
        [
            each["candidate"] + "".join(f" @{alias}" for alias in each.get("aliases", ())),
            rate(each["value"]),
            span(each["interval"]),
            str(len(each["seeds"])),
            rate(each["seed_sd"]),
            UNDEFINED if (chance := each.get(key)) is None else f"{chance:.0%}",
            ("met" if each["floors_met"] else "MISSED") if result.floors else "none",
        ]
        for each in models
    ]
    name = metric_name(result.metric, result.beta)
    return Grid(["candidate", name, "interval", "seeds", "seed SD", "P(best)", "floors"], rows)


def beside_grid(models: list[ModelRow]) -> Grid:
    rows = [
        [
            each["candidate"],
            rate(each["precision"]),
            rate(each["recall"]),
            amount(each["alerts"]),
            *map(rate, each["by_beta"].values()),
        ]
        for each in models
    ]
    return Grid(["candidate", "precision", "recall", "alerts", "F0.5", "F1", "F2"], rows)


def pairs_grid(pairs: list[Pair]) -> Grid:
    rows = [
        [
            f"{pair['a']} vs {pair['b']}",
            rate(pair["difference"]),
            span(pair["interval"]),
            "never" if pair["crossover_beta"] is None else f"{pair['crossover_beta']:.3f}",
        ]
        for pair in pairs
    ]
    return Grid(["pair", "difference", "interval", "swap at β"], rows)


def sets_grid(result: Comparison) -> Grid:
    """The first few candidates' values on each set that was pooled."""
    names = [each["candidate"] for each in result.models[:4]]
    rows = [
        [s["name"] or s["test_set"], amount(s["support"]), *(rate(s["values"][n]) for n in names)]
        for s in result.sets or ()
    ]
    return Grid(["set", "support", *names], rows)


def _params(result: Comparison) -> Iterator[Block]:
    if len(result.pairs) == 1 and (pair := result.pairs[0])["params"]:
        rows = [
            [key, *(cell_text("", each) for each in both)] for key, both in pair["params"].items()
        ]
        yield Grid(["param that differs", pair["a"], pair["b"]], rows, (0, 1, 2))


def deployment_blocks(models: list[ModelRow]) -> Iterator[Block]:
    first = models[0]["deployment"]
    if first is None:
        if models[0]["expected_cost"] is not None:
            rows = [[each["candidate"], rate(each["expected_cost"])] for each in models]
            yield Grid(["candidate", "cost an event"], rows)
        return
    known = [value is not None for value in per_day(first)]
    titles = compress(("alerts a day", "misses a day", "cost a day"), known)
    rows = [
        [each["candidate"], rate(there["precision"]), *map(amount, compress(per_day(there), known))]
        for each in models
        if (there := each["deployment"])
    ]
    yield Grid([f"deployed at {percent(first['prevalence'])}", "precision", *titles], rows)
    yield Text(ASSUMPTION, "quiet")


def group_blocks(result: Comparison) -> Iterator[Block]:
    if result.reversals:
        rows = [
            [
                f"{each['column']} = {each['value'] or '(empty)'}",
                f"{each['b']} {rate(each['b_value'])} over {each['a']} {rate(each['a_value'])}",
                "yes" if each["clear"] else "no",
            ]
            for each in result.reversals[:_MOST_PAIRS]
        ]
        yield Grid(["order reverses in", "there", "beyond noise"], rows, (0, 1))
    for found in result.collapses[:_MOST_PAIRS]:
        label = "" if found["label"] is None else f" of {quoted(found['label'])}"
        yield Text(
            f"The {found['metric']}{label} of {found['candidate']} collapses where "
            f"{found['column']} is "
            f"{quoted(found['value'])}: {rate(found['rate'])}, against "
            f"{rate(found['elsewhere'])} elsewhere.",
            "warning",
        )
