"""Declares the commands that add to an experiment, such as `plan`, `record` and `submit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evallog.basics.blocks import Text
from evallog.basics.values import typed_param
from evallog.cli.command import ARTIFACT, EXPERIMENT, REASON, RUN, Call, Option, command
from evallog.cli.file_options import FILE_SECTIONS, file_keywords, section
from evallog.cli.messages import say
from evallog.inputs.options import ABOUT_SCORES, BOTH_SPLITS, CORRECTION_OPTIONS, DECLARED

_PLAN = {
    "Objective": [
        Option("--beta B", "Above 1 where a miss costs more than a false alarm."),
        Option("--rationale TEXT", "Which mistake costs more, and why."),
        Option(
            "--metric NAME",
            "fbeta (default), balanced_accuracy, gmean, mcc, expected_cost or savings.",
        ),
        Option("--unit WHAT", "row (default), or incident to count stretches of rows in time."),
        Option("--require-verified", "Refuse thresholds that are only declared."),
        Option("--promote-on WHAT", "test (default), or cross-validation where there is no test."),
        Option("--max-test-looks N", "Refuse any further candidate on one test set."),
        Option("--require-blind", "Refuse test runs that do not come from submit and reveal."),
    ],
    "Several labels to a row": [
        Option("--multi-label", "Each label gets its own threshold, under the same terms."),
        Option("--for-label NAME", "The β, rationale or floors are this label's.", repeatable=True),
    ],
    "Floors": [
        Option("--min-recall RATE", "The least recall that will do."),
        Option(
            "--recall-confidence LEVEL",
            "Leave room, so that the recall floor holds with this confidence.",
        ),
        Option("--min-precision RATE", "The least precision that will do."),
        Option("--min-specificity RATE", "The least share of negatives left alone."),
        Option("--max-alerts-per-day N", "How many alerts can be reviewed."),
    ],
    "Deployment": [
        Option("--events-per-day N", "How many cases are scored a day."),
        Option("--deploy-prevalence RATE", "The share of positives in deployment."),
        Option("--cost-fn COST", "The cost of one miss."),
        Option("--cost-fp COST", "The cost of one false alarm."),
        Option("--cost-fn-col NAME", "A miss costs this column's amount, times any --cost-fn."),
        Option("--cost-fp-col NAME", "A false alarm costs this column's, times any --cost-fp."),
    ],
    "Review": [
        Option(
            "--reviewer NAME", "May amend, reveal, relabel, waive and approve.", repeatable=True
        ),
        Option("--protect ALIAS", "Needs an approval, as champion then does.", repeatable=True),
        Option(
            "--describe KEY=TEXT",
            "For the model card: intended-use, population, outcome, limits or any other. No term.",
            repeatable=True,
        ),
    ],
    "Amending": [
        Option("--amend REASON", "Make a new version. Terms that are not named stay."),
        Option("--unset TERM", "Remove a term, such as min-recall.", repeatable=True),
    ],
}
_EVERYDAY = "Everyday options"
_RECORD = {
    _EVERYDAY: [
        Option("--model NAME", "The model's name.", required=True),
        Option("--validation FILE", "Rows to choose the threshold on. It may come without test."),
        Option("--test FILE", "CSV, TSV, Parquet, JSON Lines or xlsx; - for standard input."),
        Option("--seed N", "The training seed."),
        Option("--param K=V", "Tells candidates of one model apart.", repeatable=True),
        Option("--beta B", "With --rationale, makes the plan if there is none."),
        Option("--rationale TEXT", "The reason for --beta."),
    ],
    "More about the run": [
        Option("--tag K=V", "Any other label.", repeatable=True),
        Option("--note TEXT", "A remark to keep with the run."),
        Option("--model-version NAME", "One trained instance, such as a month's retraining."),
        *ARTIFACT,
        Option("--test-set NAME", "Names the set, where rows have no ids."),
    ],
    BOTH_SPLITS: [
        Option("--predictions FILE", "One file that holds both splits."),
        *section(BOTH_SPLITS),
    ],
    "Threshold": [
        Option("--threshold-from RUN", "Apply that run's frozen threshold."),
        Option("--threshold X", "A threshold chosen elsewhere."),
        Option("--threshold-source SOURCE", "validation, fixed or external; test is refused."),
    ],
    "From counts or rates": [
        Option("--tp N", "True positives."),
        Option("--fp N", "False positives."),
        Option("--fn N", "False negatives."),
        Option("--tn N", "True negatives."),
        Option("--precision RATE", "As reported, with all its digits."),
        Option("--recall RATE", "As reported, with all its digits."),
        Option("--support N", "The number of positives."),
        Option("--prevalence RATE", "The share of positives."),
        Option("--split SPLIT", "test (default) or validation."),
    ],
}
# The names of columns are needed more often than anything but the everyday options.
_RECORD_SECTIONS = {_EVERYDAY: _RECORD[_EVERYDAY]} | FILE_SECTIONS | _RECORD


@command(
    "plan",
    "Record",
    "disk-faults --beta 2 --min-recall 0.7 \\\n"
    '    --rationale "A missed failure loses data; a false alarm costs a review."',
    EXPERIMENT,
    sections=_PLAN,
)
def plan(call: Call) -> None:
    """Write down β, its reason and the floors, before test.

    With no options it shows the plan and its versions.
    """
    result = call.log.plan(*call.args, **call.options)
    if call.out.data_only:
        for note in result.notes:
            say(note)
    call.out.result(result)


def _keywords(call: Call) -> dict[str, Any]:
    by_class = file_keywords(call)
    params = {key: typed_param(value) for key, value in call.pairs("param").items()}
    return {"params": params, "tags": call.pairs("tag"), **by_class, **call.options}


@command(
    "record",
    "Record",
    "disk-faults --model gbm --seed 0 \\\n    --validation val.csv --test test.csv",
    EXPERIMENT,
    sections=_RECORD_SECTIONS,
)
def record(call: Call) -> None:
    """Record a run. A threshold that was tuned on test is refused."""
    run = call.log.record(*call.args, **_keywords(call))
    if call.out.data_only:
        for finding in run.findings:
            if finding["severity"] != "info" and not finding["waived"]:
                say(f"Audit {finding['severity']} ({finding['rule']}): {finding['message']}")
    call.out.result(run, notes=False)


def _without(sections: Mapping[str, Sequence[Option]], *keywords: str) -> dict[str, list[Option]]:
    kept = {
        title: [option for option in options if option.keyword not in keywords]
        for title, options in sections.items()
    }
    return {title: options for title, options in kept.items() if options}


_TEST_SET = Option("--test-set NAME", "Names the rows, from submit to reveal.", required=True)


@command(
    "submit",
    "Record",
    "disk-faults --model gbm --test-set 2026-q1 \\\n    --validation val.csv --test scores.csv",
    EXPERIMENT,
    _TEST_SET,
    sections=_without(
        _RECORD_SECTIONS,
        *(option.keyword for option in _RECORD["From counts or rates"]),
        *("test_set", "truth", "by_line", "count_col"),
    ),
)
def submit(call: Call) -> None:
    """Commit to test scores before their labels are known.

    --test has ids and no labels. The threshold is frozen, and nothing can be withdrawn.
    """
    made = call.log.submit(*call.args, **_keywords(call))
    call.out.result(made, notes=False)


@command(
    "sample",
    "Record",
    "fraud --test-set 2026-q1 --data payments.csv \\\n    --labels 2000 --output to-label.csv",
    EXPERIMENT,
    Option("--test-set NAME", "The set that the candidates were submitted on.", required=True),
    Option("--data FILE", "The set's ids, and what a labeller needs to see.", required=True),
    Option("--labels N", "How many rows in all. A larger N later adds rows.", required=True),
    Option("-o, --output FILE", "The CSV file for the rows to label.", required=True),
    Option("--id-col NAME", "The ids; by default, named as when submitted.", repeatable=True),
    Option("--encoding NAME", "Of a text file, if not UTF-8."),
    Option("--sheet NAME", "The sheet of a workbook that has several."),
)
def sample(call: Call) -> None:
    """Choose which rows of a submitted set are worth labelling."""
    call.out.result(call.log.sample(*call.args, **call.options))


@command(
    "reveal",
    "Record",
    "disk-faults --test-set 2026-q1 --truth labels.csv",
    EXPERIMENT,
    _TEST_SET,
    Option("--truth FILE", "The ids and their labels.", required=True),
    sections=_without(FILE_SECTIONS, *ABOUT_SCORES, "truth", "by_line", "count_col"),
)
def reveal(call: Call) -> None:
    """Give the labels, and turn every submission on a set into a run."""
    revealed = call.log.reveal(*call.args, **call.options)
    call.out.result(revealed, notes=False)


@command(
    "relabel",
    "Record",
    "disk-faults --test-set 2026-q1 --truth corrected.csv \\\n"
    '    --reason "Late failure reports came in."',
    EXPERIMENT,
    Option("--test-set NAME", "The set's name, or its fingerprint.", required=True),
    Option("--truth FILE", "Ids with all the labels, or only the corrected ones.", required=True),
    REASON,
    sections=_without(FILE_SECTIONS, "truth", *DECLARED.keys() - CORRECTION_OPTIONS),
)
def relabel(call: Call) -> None:
    """Correct a test set's labels, and measure its runs again.

    Thresholds stay frozen, aliases follow their models, and no look is taken.
    """
    call.out.result(call.log.relabel(*call.args, **call.options))


@command(
    "retune",
    "Record",
    'disk-faults@champion --reason "Review capacity halved."',
    RUN,
    REASON,
    Option("--validation FILE", "Newer labelled scores. By default, the run's kept rows."),
    sections=_without(FILE_SECTIONS, "prediction_col"),
)
def retune(call: Call) -> None:
    """Choose a new threshold for a run's model, under the current plan.

    No test row is read. The new run can take the alias from its parent.
    """
    call.options.update(file_keywords(call))
    run = call.log.retune(*call.args, **call.options)
    advice = []
    if run.floors_met and not run.aliases:
        promote = f"evallog promote {run.id} --reason WHY"
        advice.append(Text(f"To put this threshold in service:\n  {promote}"))
    call.out.result(run, notes=False, advice=advice)


@command(
    "retract",
    "Record",
    '3f9a1c --reason "The features leaked the label."',
    replace(RUN, help="A run, as an id or EXPERIMENT@ALIAS, or an observation's id."),
    REASON,
)
def retract(call: Call) -> None:
    """Withdraw a run or an observation. It stays in the log, with the reason."""
    from evallog.results import Observation

    retracted = call.log.retract(*call.args, **call.options)
    sentence = f"Run {retracted.id} ({retracted.model}) is retracted."
    if isinstance(retracted, Observation):
        sentence = f"Observation {retracted.id} of run {retracted.run} is retracted."
    call.out.show(retracted.to_dict, lambda: [Text(sentence)], retracted.table)
