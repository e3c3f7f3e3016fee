"""A reviewer's way through the pages: from what needs attention to the run that it is about."""

from helpers import REASON, WHY, record_verified
from ui_helpers import Client


def test_a_warning_on_the_home_page_is_a_sentence_that_leads_to_its_card(log):
    champion = record_verified(log)
    log.promote(champion, reason=REASON)
    log.observe(champion, events=100_000, alerts=90_000)
    get = Client()
    home = get("/")
    assert "behaved differently in service than on test (prior-shift)." in home.text
    assert "The audit passes" in home.text and "not blind" in home.text
    for page in (get(home.link("#finding-prior-shift")), get(f"/runs/{champion.id}")):
        assert "#finding-prior-shift" in page.links
        assert [tag["tag"] for tag in page.tags if tag.get("id") == "finding-prior-shift"] == [
            "article"
        ]
    log.waive(champion, "prior-shift", reason="The feed was doubled that week.")
    page = get(f"/runs/{champion.id}")
    assert "The feed was doubled" in page.text and "#finding-prior-shift" not in page.links


def test_a_retuning_that_waits_for_approval_shows_on_the_way_to_it(log, cli, monkeypatch):
    log.plan("busy", beta=2, rationale=REASON, reviewer=["rita"])
    champion = record_verified(log, experiment="busy")
    monkeypatch.setenv("EVALLOG_USER", "rita")
    log.approve(champion, reason=REASON)
    log.promote(champion, reason=REASON)
    log.plan("busy", min_precision=0.8, amend=WHY)
    monkeypatch.setenv("EVALLOG_USER", "ann")
    retuned = log.retune(champion, reason=WHY).id
    get = Client()
    for address in ("/", "/experiments/busy", f"/runs/{champion.id}"):
        assert f"/runs/{retuned}" in get(address).links
    page = get(f"/runs/{retuned}")
    assert "waits for the approval of rita" in page.text
    monkeypatch.setenv("EVALLOG_USER", "rita")
    cli(*page.code[0].replace("WHY", "Precision-is-enough-for-us.").split()[1:])
    assert "waits for" not in get(f"/runs/{retuned}").text
