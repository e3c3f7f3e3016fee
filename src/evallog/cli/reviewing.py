"""The commands for those who approve a model."""

from typing import Annotated

from evallog.cli.command import AnyExperiment, Call, Reason, Text, argument, command, option

_FOUND_SOMETHING = 1


@command("audit", "Review", "evallog audit disk-faults --fail-on warning")
def audit(
    call: Call,
    experiment: AnyExperiment = None,
    fail_on: Annotated[
        str, option("Options", "LEVEL", "Exit with 1 on an error (default), or on a warning too.")
    ] = "error",
) -> int:
    """Check whether the results can be trusted."""
    result = call.log.audit(experiment, fail_on=fail_on)
    call.out.result(result)
    return 0 if result.ok else _FOUND_SOMETHING


@command("waive", "Review", 'evallog waive 3f9a1c low-support --reason "No more faults exist yet."')
def waive(
    call: Call,
    target: Annotated[str, argument("RUN_OR_EXPERIMENT", "What the finding is about.")],
    rule: Annotated[str, argument("RULE", "The rule's name, as `audit` prints it.")],
    reason: Reason,
) -> None:
    """Accept a finding. It stays visible, with who and why."""
    call.out.result(call.log.waive(**call.options))


@command("verify", "Review", "evallog verify --recompute")
def verify(
    call: Call,
    head: Annotated[
        Text,
        option(
            "Options", "DIGEST", "A head digest noted earlier, which must still be in the chain."
        ),
    ] = None,
    recompute: Annotated[
        bool,
        option(
            "Options",
            None,
            "Replay thresholds and metrics from the kept predictions.",
            "--recompute",
        ),
    ] = False,
) -> int:
    """Check that nothing in the log was changed."""
    result = call.log.verify(**call.options)
    call.out.result(result)
    return 0 if result.ok else _FOUND_SOMETHING
