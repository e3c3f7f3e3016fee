"""Declares the commands that promote runs to aliases, and follow their models in service."""

from dataclasses import replace

from evallog.cli.command import (
    ANY_EXPERIMENT,
    ARTIFACT,
    AS_OF,
    REASON,
    RUN,
    Argument,
    Call,
    Option,
    command,
)
from evallog.cli.file_options import FILE_SECTIONS, file_keywords


@command("aliases", "Registry", "disk-faults", ANY_EXPERIMENT, AS_OF)
def aliases(call: Call) -> None:
    """List which run holds each alias."""
    from evallog.results.shapes import ALIAS_COLUMNS
    from evallog.results.views.tables import alias_blocks, alias_table

    items = call.log.alias_rows(*call.args, **call.options)
    call.out.show(
        lambda: items,
        lambda: alias_blocks(items),
        lambda: alias_table(items),
        () if items else ALIAS_COLUMNS,
    )


@command(
    "demote",
    "Registry",
    'disk-faults@champion --reason "Taken out of service."',
    Argument("EXPERIMENT@ALIAS", "The alias to clear."),
    REASON,
)
def demote(call: Call) -> None:
    """Take an alias away from the run that holds it."""
    call.out.result(call.log.demote(*call.args, **call.options))


@command(
    "promote",
    "Registry",
    '3f9a1c --reason "Best F2, and within capacity."',
    RUN,
    REASON,
    Option("--alias NAME", "By default, champion."),
    Option("--require-better", "Only if it clearly beats the alias's holder."),
)
def promote(call: Call) -> None:
    """Give a run an alias such as champion, if the rules allow it.

    To roll back, promote the older run.
    """
    call.out.result(call.log.promote(*call.args, **call.options))


@command(
    "attach",
    "Registry",
    "3f9a1c --artifact models/gbm.joblib",
    RUN,
    replace(ARTIFACT[0], required=True),
    ARTIFACT[1],
)
def attach(call: Call) -> None:
    """Name the model file of a run that has none."""
    call.out.result(call.log.attach(*call.args, **call.options))


@command(
    "check-artifact",
    "Registry",
    "disk-faults@champion /srv/models/gbm.joblib",
    RUN,
    Argument("[PATH]", "The deployed file or folder. By default, where it was recorded."),
)
def check_artifact(call: Call) -> int:
    """Check that a model file is the one recorded with a run.

    The exit code is 1 if it is not.
    """
    result = call.log.check_artifact(*call.args)
    call.out.result(result)
    return 0 if result.ok else 1


@command(
    "observe",
    "Registry",
    "disk-faults@champion --days 7 \\\n"
    "    --events 700000 --alerts 8400 --confirmed 2500 --missed 900",
    RUN,
    Option("--events N", "Cases that were scored."),
    Option("--alerts N", "Alerts that were raised."),
    Option("--confirmed N", "Alerts that were real."),
    Option("--missed N", "An estimate of the positives that raised none."),
    Option("--audited N", "Random non-alerts that were labelled."),
    Option("--audit-found K", "How many of those were positive."),
    Option("--days N", "The length of the period."),
    Option("--batch FILE", "New predictions, with or without labels."),
    Option("--note TEXT", "Names the period, or says anything else."),
    Option("--for-label NAME", "Observe one label of a multi-label run."),
    sections=FILE_SECTIONS,
)
def observe(call: Call) -> None:
    """Record how a run's model did in service."""
    call.options.update(file_keywords(call))
    call.out.result(call.log.observe(*call.args, **call.options))
