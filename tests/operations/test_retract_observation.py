"""`retract` takes an observation's id, and the observation's findings go with it."""

import pytest
from helpers import REASON, WHY, record_counts

import evallog

MISTYPED = {"events": 50_000, "alerts": 1100, "confirmed": 70, "missed": 300}


def champion_observed(log):
    log.plan("faults", min_recall=0.6, amend=WHY)
    run = record_counts(log, "gbm", 700, 400)
    log.promote(run, reason=REASON)
    return run, log.observe(run, **MISTYPED)


def test_its_findings_go_with_it(any_log):
    log = any_log
    run, observation = champion_observed(log)
    in_service = {"floor-breached", "prior-shift"}
    assert in_service <= {found["rule"] for found in log.audit("faults").findings}
    assert log.retract(observation.id, reason=WHY).retraction["reason"] == WHY
    assert not in_service & {found["rule"] for found in log.audit("faults").findings}
    shown = log.show(run)
    assert (shown.observations, shown.troubles, shown.retracted) == ([], [], False)
    assert log.status("faults").experiments[0]["last_observation"] is None
    assert observation.id in log.history("faults", kind="retraction").summary[0]
    entries = log.verify().entries
    log.retract(observation, reason=WHY)
    assert log.verify().entries == entries and log.verify().ok
    assert log.observe(run, **MISTYPED).id != observation.id


def test_the_command_takes_the_start_of_an_id(log, cli):
    run, observation = champion_observed(log)
    printed = cli("retract", observation.id[:8], "--reason", WHY).out
    assert printed == f"Observation {observation.id} of run {run.id} is retracted.\n"
    with pytest.raises(evallog.InputError, match="There is no run"):
        log.retract("0" * 12, reason=WHY)
