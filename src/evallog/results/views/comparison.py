"""Shows a comparison: the verdict, the ranking, and the differences between candidates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.terms import MONEY_METRICS, Metric, Unit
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
from evallog.results.shapes import Collapse, LabelReversal, LeftOut, ModelRow, Pair, Reversal
from evallog.results.views.incidents import incidents_grid
from evallog.results.views.phrases import (
    ASSUMPTION,
    FEW_NAMES,
    clusters_text,
    distinct_settings,
    group_name,
    looks_text,
)

# A judgement of how many groups with a reversed order are still read.
_MOST_GROUP_LINES = 10


def comparison_blocks(result: Comparison) -> Iterator[Block]:
    yield comparison_heading(result)
    yield Text(result.verdict, "strong")
    yield Text(scope_sentence(result))
    models = result.models
    yield ranking_grid(result, models)
    yield from procedure_blocks(result)
    yield rates_grid(models, macro=bool(result.labels), unit=result.unit)
    if result.labels:
        yield labels_grid(result)
    if result.label_reversals:
        yield label_reversals_grid(result.label_reversals)
    if by_incidents := incidents_grid(models):
        yield by_incidents
    if result.sets:
        yield sets_grid(result)
    if result.pairs:
        yield pairs_grid(result.pairs, result.metric)
    yield from differing_params(result)
    if deployment := deployment_grid(models):
        yield deployment
    if models[0]["deployment"]:
        yield Text(ASSUMPTION, "quiet")
    if result.reversals:
        yield reversals_grid(result.reversals)
    yield from (collapse_warning(collapse) for collapse in result.collapses)
    yield from (Text(note, "info") for note in result.notes)
    yield from (Text(left_out_sentence(left_out), "quiet") for left_out in result.left_out)


def comparison_heading(result: Comparison) -> Heading:
    by_unit = ", counting incidents" if result.unit == "incident" else ""
    return Heading(f"{result.experiment}: ranked by {ranked_by(result)}{by_unit}")


def ranked_by(result: Comparison) -> str:
    """Return the name of a ranking's metric, which says so if it is a mean over labels."""
    beta = None if result.own_betas else result.beta
    return metric_name(result.metric, beta, macro=bool(result.labels))


def scope_sentence(result: Comparison) -> str:
    """Say which set a ranking is on, how large that set is, and which plan version applies."""
    kind = "Cross-validated" if result.cross_validated else result.split.title()
    if result.sets:
        where = f"{len(result.sets)} {kind.lower()} sets, pooled"
    else:
        where = f"{kind} set {result.test_set_name or result.test_set}"
    of_class = averages = ""
    if result.minority_class is not None:
        of_class = f" for the rarest class, {quoted(result.minority_class)},"
        averages = " Scores are macro averages; alerts and deployment are that class's."
    weighted = by_weight(result.weighted)
    pairing = "paired" if result.paired else "unpaired"
    if result.unit == "incident":
        series = counted(result.clusters["count"] if result.clusters else 1, "series", "series")
        within = "" if result.sets else f" of {series}"
        return (
            f"{where}: {counted(result.support, 'incident')} in {counted(result.rows, 'row')}"
            f"{within}. Plan version {result.plan_version}; 95% intervals, {pairing}."
        )
    size = (
        f"{amount(result.support)}{weighted}{of_class} in {counted(result.rows, 'row')} "
        f"({percent(result.prevalence)}{weighted})"
    )
    if result.labels:
        size = (
            f"{amount(result.support)}{weighted} over {counted(result.labels, 'label')} in "
            f"{counted(result.rows, 'row')}"
        )
        averages = " Rates are means over the labels, and alerts are sums."
    if result.sampled_from:
        size = (
            f"about {round(result.support):,}{of_class} in {result.sampled_from:,} rows "
            f"({percent(result.prevalence)}), estimated from a sample of {amount(result.rows)}"
        )
    clusters = "" if result.labels else clusters_text(result.clusters, result.minority_class)
    return (
        f"{where}: support {size}.{clusters}{averages} "
        f"Plan version {result.plan_version}; 95% intervals, {pairing}."
    )


def left_out_sentence(left_out: LeftOut) -> str:
    runs, models = counted(left_out["runs"], "run"), listed(left_out["models"], FEW_NAMES)
    return f"Left out {runs} of {models}, {left_out['reason']}. See:\n  {left_out['see']}"


def floors_divide(result: Comparison) -> bool:
    """Return whether some ranked candidates meet the plan's limits, such as least recall, and
    others not.
    """
    return len({model["floors_met"] for model in result.models}) > 1


def procedure_blocks(result: Comparison) -> Iterator[Block]:
    """Yield a remark on what P(best) covers, the looks at the test set, and blind candidates."""
    sentences = []
    if floors_divide(result):
        sentences.append("P(best) is among those that meet the floors.")
    if result.looks:
        looks_by_person = dict(Counter(look["by"] for look in result.looks).most_common())
        sentences.append(f"This test set has had {looks_text(looks_by_person)}.")
    if blind := [model["candidate"] for model in result.models if model.get("blind")]:
        who = "All" if len(blind) == len(result.models) else f"Only {listed(blind, FEW_NAMES)}"
        sentences.append(f"{who}: blind, decided before the log had the labels.")
    if sentences:
        yield Text(" ".join(sentences), "quiet")


def grid_of_columns(columns: Mapping[str, Sequence[str]], words: Sequence[int] = (0,)) -> Grid:
    """Build a table from its columns, each given as a title and a list of cells."""
    return Grid(list(columns), list(zip(*columns.values(), strict=True)), words)


def ranking_columns(
    result: Comparison, models: Sequence[ModelRow], metric: str
) -> dict[str, list[str]]:
    """Return the columns of a ranking by their titles. `metric` titles the column of values."""
    if floors_divide(result):
        chances = [model.get("p_best_eligible") for model in models]
    else:
        chances = [model["p_best"] for model in models]
    return {
        "candidate": [
            " @".join([model["candidate"], *model.get("aliases", ())]) for model in models
        ],
        metric: [rate(model["value"]) for model in models],
        "interval": [span(model["interval"]) for model in models],
        "seeds": [str(len(model["seeds"])) for model in models],
        "seed SD": [rate(model["seed_sd"]) for model in models],
        "P(best)": [UNDEFINED if chance is None else f"{chance:.0%}" for chance in chances],
        "floors": [_floors_cell(result, model) for model in models],
    }


def has_floors(result: Comparison) -> bool:
    """Return whether the plan has floors for all labels, or a candidate misses a label's own."""
    return bool(result.floors) or not all(model["floors_met"] for model in result.models)


def _floors_cell(result: Comparison, model: ModelRow) -> str:
    if not has_floors(result):
        # Single labels may have floors of their own, which a comparison does not list.
        return "none missed" if result.labels else "none"
    return "met" if model["floors_met"] else "MISSED"


def ranking_grid(result: Comparison, models: Sequence[ModelRow]) -> Grid:
    return grid_of_columns(ranking_columns(result, models, ranked_by(result)))


def rates_grid(models: Sequence[ModelRow], *, macro: bool = False, unit: Unit = "row") -> Grid:
    """Return a table of each candidate's precision, recall, alerts, and F-beta at three βs.

    With `macro`, the rates are titled as averages over the classes, and the alerts are left out
    because they belong to one class only.
    """
    prefix = "macro " if macro else ""
    columns = {
        "candidate": [model["candidate"] for model in models],
        f"{prefix}precision": [rate(model["precision"]) for model in models],
        f"{prefix}recall": [rate(model["recall"]) for model in models],
    }
    if not macro:
        columns["alarms" if unit == "incident" else "alerts"] = [
            amount(model["alerts"]) for model in models
        ]
    columns |= no_answer_column(models)
    for beta in models[0]["by_beta"]:
        columns[f"{prefix}F{beta}"] = [rate(model["by_beta"][beta]) for model in models]
    return grid_of_columns(columns)


def no_answer_column(models: Sequence[ModelRow]) -> dict[str, list[str]]:
    """Return a column of the share of rows without an answer, if any candidate left some."""
    shares = [model.get("no_answer") for model in models]
    return {"no answer": list(map(percent, shares))} if any(shares) else {}


def pairs_grid(pairs: Sequence[Pair], metric: Metric) -> Grid:
    """Return a table of the gaps between pairs of candidates, in the ranking's metric.

    The β at which a pair swaps places is left out of a ranking by money, which β does not affect.
    """
    rows = [
        [
            f"{pair['a']} vs {pair['b']}",
            rate(pair["difference"]),
            span(pair["interval"]),
            "never" if pair["crossover_beta"] is None else f"{pair['crossover_beta']:.3f}",
        ]
        for pair in pairs
    ]
    header = ["pair", "difference", "interval", "swap at β"]
    if metric in MONEY_METRICS:
        return Grid(header[:-1], [row[:-1] for row in rows])
    return Grid(header, rows)


def sets_grid(result: Comparison) -> Grid:
    """Return a table of the best few candidates' values on each of the sets that were pooled."""
    names = [model["candidate"] for model in result.models[:FEW_NAMES]]
    rows = [
        [
            one_set["name"] or one_set["test_set"],
            amount(one_set["support"]),
            *(rate(one_set["values"][name]) for name in names),
        ]
        for one_set in result.sets or ()
    ]
    return Grid(["set", "support", *names], rows)


def differing_params(result: Comparison) -> Iterator[Block]:
    """Yield a table of the params that differ, if exactly two candidates are compared."""
    if len(result.pairs) == 1 and (pair := result.pairs[0])["params"]:
        rows = [[key, *distinct_settings(*values)] for key, values in pair["params"].items()]
        yield Grid(["param that differs", pair["a"], pair["b"]], rows, (0, 1, 2))


def deployment_grid(models: Sequence[ModelRow]) -> Grid | None:
    """Return a table of what each candidate is forecast to do in service.

    The result is None if the plan states neither deployment figures nor costs.
    """
    first = models[0]["deployment"]
    if first is None:
        if models[0]["expected_cost"] is None:
            return None
        rows = [[model["candidate"], rate(model["expected_cost"])] for model in models]
        return Grid(["candidate", "cost an event"], rows)
    names = [model["candidate"] for model in models if model["deployment"]]
    forecasts = [model["deployment"] for model in models if model["deployment"]]
    columns = {
        f"deployed at {percent(first['prevalence'])}": names,
        "precision": [rate(forecast["precision"]) for forecast in forecasts],
    }
    if first["alerts_per_day"] is not None:
        columns["alerts a day"] = [amount(forecast["alerts_per_day"]) for forecast in forecasts]
    if first["missed_per_day"] is not None:
        columns["misses a day"] = [amount(forecast["missed_per_day"]) for forecast in forecasts]
    if first["cost_per_day"] is not None:
        columns["cost a day"] = [amount(forecast["cost_per_day"]) for forecast in forecasts]
    return grid_of_columns(columns)


def reversals_grid(reversals: Sequence[Reversal]) -> Grid:
    """Return a table of the groups in which two candidates rank in the opposite order."""
    rows = [
        [
            f"{reversal['column']} = {group_name(reversal['value'])}",
            f"{reversal['b']} {rate(reversal['b_value'])} over "
            f"{reversal['a']} {rate(reversal['a_value'])}",
            "yes" if reversal["clear"] else "no",
        ]
        for reversal in reversals[:_MOST_GROUP_LINES]
    ]
    return Grid(["order reverses in", "there", "beyond noise"], rows, (0, 1))


def labels_grid(result: Comparison) -> Grid:
    """Return a table of the best few candidates' values on each label, and of the micro average."""
    models = result.models[:FEW_NAMES]
    rows = [
        [label, *(rate(model["by_label"][label]) for model in models)]
        for label in models[0]["by_label"]
    ]
    rows.append(["(micro average)", *(rate(model["micro"]) for model in models)])
    return Grid(["label", *(model["candidate"] for model in models)], rows)


def label_reversals_grid(reversals: Sequence[LabelReversal]) -> Grid:
    """Return a table of the labels on which two candidates clearly rank in the opposite order."""
    rows = [
        [
            reversal["label"],
            f"{reversal['b']} {rate(reversal['b_value'])} over "
            f"{reversal['a']} {rate(reversal['a_value'])}",
        ]
        for reversal in reversals
    ]
    return Grid(["order reverses on label", "there, beyond noise"], rows, (0, 1), sortable=True)


def collapse_warning(collapse: Collapse) -> Text:
    of_class = "" if collapse["label"] is None else f" of {quoted(collapse['label'])}"
    return Text(
        f"The {collapse['metric']}{of_class} of {collapse['candidate']} collapses where "
        f"{collapse['column']} is {quoted(collapse['value'])}: {rate(collapse['rate'])}, against "
        f"{rate(collapse['elsewhere'])} elsewhere.",
        "warning",
    )
