"""What the audit advises for a missed floor, and what a waiver of it can do."""

import pytest
from helpers import REASON, WHY, record_counts, refused


@pytest.mark.parametrize(
    ("floors", "advised"),
    [
        ({"min_recall": 0.9}, True),
        ({"min_precision": 0.9}, False),
        ({"max_alerts_per_day": 100, "events_per_day": 50_000}, False),
        ({"min_recall": 0.9, "max_alerts_per_day": 100, "events_per_day": 50_000}, False),
    ],
)
def test_room_for_recall_is_advised_only_where_it_helps(log, floors, advised):
    log.plan("faults", amend=WHY, **floors)
    (finding,) = (
        f for f in record_counts(log, "m", 700, 400).findings if f["rule"] == "floor-missed"
    )
    assert ("--recall-confidence" in finding["message"]) == advised


def test_waiving_a_missed_floor_says_that_the_gate_still_refuses(log, cli):
    log.plan("faults", min_recall=0.9, amend=WHY)
    run = record_counts(log, "m", 700, 400)
    printed = cli("waive", run.id, "floor-missed", "--reason", WHY).prose
    assert f"the gate still refuses to promote {run.id}" in printed
    with refused("not-promotable") as caught:
        log.promote(run, reason=REASON)
    assert "no waiver lifts a floor" in caught.value.message
