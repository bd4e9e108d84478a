"""The console in headless Chromium, on a real service."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from fraudgate.bundles.bundle import Bundle
from fraudgate.ledger import Actor, Ledger
from harness import Service
from unlabelled import without_labels

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'</b>"
ODD_IDS = [MARKUP, "..", "a/b?c=d#e %41+", "w" * 128]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a service's console. A script error, a dialog, a refused load or a foreign request fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 900}), []

    def open_console(service):
        page, home = context.new_page(), f"http://127.0.0.1:{service.port}/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(home)
        return page

    yield open_console
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def busy(ulb_examples, tmp_path_factory):
    """The shipped bundle, after 24 approvals and 16 declines. Two approvals were frauds, and all have labels."""
    with Service(tmp_path_factory.mktemp("busy")) as service:
        ids = {"legitimate": [f"good-{at}" for at in range(24)], "fraudulent": [f"bad-{at}" for at in range(12)]}
        ids["fraudulent"] += ODD_IDS
        for kind, names in ids.items():
            for name in names:
                service.post("/score", json=ulb_examples[kind] | {"transaction_id": name}).raise_for_status()
        labels = [{"transaction_id": name, "is_fraud": at < 2} for at, name in enumerate(ids["legitimate"])]
        service.post("/feedback", json=labels).raise_for_status()
        service.post("/events", json={"transaction_id": "good-1", "type": "refused", "code": 51}).raise_for_status()
        yield service


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def test_now_follows_live_traffic_and_a_reload(visit, serve, ulb_examples, tmp_path):
    service = serve()
    page = visit(service)
    expect(page.locator("#idle")).to_contain_text("POST /score")
    expect(page.locator("#costs-note")).to_contain_text("no decisions yet")
    expect(page.locator("#review-note")).to_contain_text("No payment has been reviewed or declined yet")
    expect(page.locator("#shadow")).to_contain_text("Set FRAUDGATE_SHADOW")
    expect(page.locator("#in-force")).to_contain_text(service.get("/model").json()["model_version"])

    for kind in ("legitimate", "legitimate", "legitimate", "fraudulent"):
        service.post("/score", json=ulb_examples[kind])
    (tmp_path / ".env").write_text("C_FN=75\n")
    service.reload()
    expect(page.locator("#mix")).to_have_text("Approve3 · 75%Review0 · 0%Decline1 · 25%")
    expect(page.locator("#latency")).to_contain_text(re.compile(r"[\d.]+ ms p50[\d.]+ ms p99"))
    expect(page.locator("#in-force")).to_contain_text("C_FN75")
    expect(page.get_by_label("C_FN", exact=True)).to_have_value("75")
    expect(page.locator("#costs-about")).to_contain_text("last 4 decisions")
    expect(page.locator("#flagged li")).to_have_count(1)
    expect(page.locator("#idle")).to_be_hidden()
    traffic = service.get("/admin/now").json()["traffic"]
    assert traffic["requests_per_second"] * traffic["seconds"] == pytest.approx(4)

    service.kill()
    button(page, "Fraud").click()
    expect(page.locator("#flagged")).to_contain_text("Not saved")
    expect(button(page, "Fraud")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#outage")).to_contain_text("Check that it is running")


def test_now_shows_drift_and_the_shadow(visit, serve, plain):
    bundle = plain / "bundle"
    service = serve("--model", bundle, FRAUDGATE_SHADOW=bundle, FRAUDGATE_MONITOR_SECONDS=0.1)
    page = visit(service)
    model = service.get("/model").json()
    expect(page.locator("#shadow")).to_contain_text(model["model_version"])
    payments = [model["examples"]["legitimate"] | {"noise": 9, "transaction_id": at} for at in range(600)]
    service.post("/score/batch", json={"transactions": payments})
    service.post("/feedback", json=[{"transaction_id": at, "is_fraud": at < 3} for at in range(600)])
    expect(page.locator("#drift")).to_contain_text(re.compile(r"Alarm: .*inputs.*PSI \d"))
    expect(page.locator("#shadow")).to_contain_text("Scored600")
    expect(page.locator("#shadow")).to_contain_text("0 stricter, 0 milder")
    expect(page.locator("#shadow")).to_contain_text("Cost in force30.00Shadow's cost30.00")
    expect(page.locator("#drift")).to_contain_text("Frauds3 (")


def test_a_trial_shows_the_answer_and_its_reasons_and_is_not_recorded(visit, busy):
    page = visit(busy)
    verdict, real = page.locator("#verdict"), busy.get("/decisions/bad-0").json()
    expect(verdict.locator(".badge")).to_have_text("decline")
    expect(verdict).to_contain_text("Declined above 9.09%")
    expect(verdict.locator(".reason p")).to_have_text([reason["message"] for reason in real["reason_codes"]])
    widths = [bar.bounding_box()["width"] for bar in verdict.locator(".bar i").all()]
    sizes = [reason["contribution"] for reason in real["reason_codes"]]
    assert [width / widths[0] for width in widths] == pytest.approx([size / sizes[0] for size in sizes], abs=0.02)
    marker, threshold = verdict.locator(".gauge b"), verdict.locator(".zones .decline")
    assert marker.bounding_box()["x"] > threshold.bounding_box()["x"]

    button(page, "Legitimate example").click()
    expect(verdict.locator(".badge")).to_have_text("approve")
    assert marker.bounding_box()["x"] < threshold.bounding_box()["x"]

    amount = page.get_by_label("Amount", exact=True)
    amount.fill("12,50")
    amount.press("Enter")
    expect(page.locator("#try-error")).to_have_text("Amount: must be a number")
    expect(amount).to_have_attribute("aria-invalid", "true")
    expect(verdict).to_be_empty()
    assert busy.metric("fraudgate_decisions_total") == 40
    assert busy.post("/admin/whatif", json={"reread": True}).json()["proposed"]["consequences"]["payments"] == 40


def test_the_form_has_every_kind_of_field_and_works_with_the_ledger_off(visit, serve, simulated):
    page = visit(serve("--model", simulated / "bundle", FRAUDGATE_LEDGER="off", FRAUDGATE_COLD_START=1))
    names = ["time", "card", "merchant", "category", "channel", "amount", "abroad"]
    expect(page.locator("#fields label")).to_have_text(names)
    button(page, "Legitimate example").click()
    expect(page.locator("#verdict .badge")).to_have_text("approve")
    page.get_by_label("abroad").select_option("true")
    page.get_by_label("channel").fill(MARKUP)
    with page.expect_response("**/admin/trial") as sent:
        button(page, "Score").click()
    assert sent.value.ok
    assert sent.value.request.post_data_json.items() >= {"abroad": "true", "channel": MARKUP}.items()
    for panel in ("#costs", "#review", "#drift"):
        expect(page.locator(panel).get_by_text("Set FRAUDGATE_LEDGER")).to_be_visible()


def test_costs_follow_the_sliders_and_change_nothing(visit, busy):
    page = visit(busy)
    declines = page.get_by_role("row", name="Declines").get_by_role("cell")
    expect(declines).to_have_text(["16", "16", "–"])  # noqa: RUF001
    page.get_by_label("C_FN slider").press("ArrowRight")
    expect(page.locator("#env")).to_contain_text("C_FN=12\nC_FP=1\n")
    expect(page.locator("#curve")).to_contain_text("Proposed: stop above 7.69%")

    page.get_by_label("C_FN", exact=True).fill("1e12")
    expect(declines).to_have_text(["16", "40", "+24"])
    expect(page.get_by_role("row", name="Frauds caught").get_by_role("cell").last).to_have_text("+2")
    expect(page.get_by_role("row", name="Good payments declined").get_by_role("cell").last).to_have_text("+22")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("C_FN=1e+12\nC_FP=1\n")

    page.get_by_label("C_FP", exact=True).fill("-1")
    expect(page.locator("#costs-error")).to_contain_text("C_FP")
    expect(page.locator("#env")).to_be_empty()
    button(page, "Back to the costs in force").click()
    expect(page.locator("#env")).to_contain_text("C_FN=10\n")
    page.get_by_label("C_REVIEW", exact=True).fill("5")
    expect(page.locator("#costs-error")).to_contain_text("A review can never win")
    assert busy.get("/model").json()["costs"]["C_FN"] == 10
    assert "challenge" not in page.content().lower()


def test_review_lists_filters_and_finds(visit, busy):
    page = visit(busy)
    ids = page.locator("#flagged .id")
    newest_first = [*ODD_IDS[::-1], *(f"bad-{at}" for at in range(11, -1, -1))]
    expect(ids).to_have_text(newest_first[:10])
    reasons = busy.get("/decisions/bad-0").json()["reason_codes"]
    expect(page.locator("#flagged .why").first.locator("p")).to_have_text([reason["message"] for reason in reasons])
    button(page, "Show older").click()
    expect(ids).to_have_text(newest_first)
    expect(button(page, "Show older")).to_be_hidden()
    page.get_by_label("Decisions to list").select_option("Reviews")
    expect(page.locator("#review-note")).to_contain_text("Change the filters")

    search = page.get_by_role("searchbox")
    search.fill(" good-1 ")
    search.press("Enter")
    expect(ids).to_have_text(["good-1"])
    expect(button(page, "Fraud")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".record")).to_contain_text("Eventsrefused (51)")
    search.fill("good")
    search.press("Enter")
    expect(page.locator("#review-note")).to_contain_text("No decision has this id")


def test_any_id_stays_text_and_can_be_found_and_labelled(visit, busy):
    page = visit(busy)
    expect(page.locator("#flagged li")).to_have_count(10)
    for name in ODD_IDS:
        page.get_by_role("searchbox").fill(name)
        button(page, "Find").click()
        expect(page.locator("#flagged .id")).to_have_text([name])
        for label in ("Legitimate", "Fraud"):
            button(page, label).click()
            expect(page.locator("#flagged [aria-pressed=true]")).to_have_text([label])
        labels = busy.get("/admin/decision", params={"id": name}).json()["label_history"]
        assert [label["is_fraud"] for label in labels] == [False, True]
    page.get_by_label("Without a label").check()
    expect(page.locator("#flagged .id").first).to_have_text("bad-11")
    page.get_by_label("Without a label").uncheck()
    expect(button(page, MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)


POLICY = f"""
[fields]
"billing.country" = "text"
"customer.signed_up" = "time"

[[segment]]
name = "large"
when = "amount > 1000"
C_FN = 50

[[rule]]
name = "new-abroad"
when = "billing.country = 'XX' and customer.signed_up is not null"
then = "challenge"
reason = '''{MARKUP}'''
"""


def test_the_challenge_rules_and_segments_show_in_every_panel(visit, serve, ulb_examples, tmp_path):
    service = serve(C_CHALLENGE=0, CHALLENGE_STOP_RATE=0.95, CHALLENGE_ABANDON_RATE=0.1)
    version = service.put("/admin/policy", content=POLICY).raise_for_status().json()["version"]
    extras = {"billing": {"country": "XX"}, "customer": {"signed_up": "2026-01-01T00:00:00Z"}, "Amount": 1001}
    service.post("/score", json=ulb_examples["legitimate"] | extras | {"transaction_id": "t-1"}).raise_for_status()
    service.post("/score", json=ulb_examples["fraudulent"]).raise_for_status()
    page = visit(service)
    expect(page.locator("#mix")).to_have_text("Approve0 · 0%Challenge1 · 50%Review0 · 0%Decline1 · 50%")
    expect(page.locator("#in-force")).to_contain_text(re.compile(f"Policy{version}.*C_CHALLENGE0"))

    verdict = page.locator("#verdict")
    expect(verdict).to_contain_text("Challenged above 1.04%. Declined above 64.3%.")
    assert [zone.get_attribute("class") for zone in verdict.locator(".zones i").all()] == [
        "approve",
        "challenge",
        "decline",
    ]
    button(page, "Legitimate example").click()
    for name, text in (("billing.country", "XX"), ("customer.signed_up", "2026-01-01T00:00:00Z"), ("Amount", "1001")):
        page.locator("#fields").get_by_label(name).fill(text)
    button(page, "Score").click()
    expect(verdict).to_contain_text("Decided byRule new-abroadSegmentlarge")
    expect(verdict.locator(".reason")).to_have_text([MARKUP])

    page.get_by_label("Decisions to list").select_option("Challenges")
    expect(page.locator("#flagged .badge")).to_have_text(["challenge"])
    expect(page.locator("#flagged")).to_contain_text("Rule new-abroadSegment large")
    button(page, "t-1").click()
    expect(page.locator(".record")).to_contain_text(
        re.compile(f"Version{version}.*Rules that matchednew-abroad.*C_FN50")
    )
    expect(page.locator("main img")).to_have_count(0)

    expect(page.get_by_role("row", name="Challenges").get_by_role("cell").first).to_have_text("1")
    expect(page.locator("#segments tbody th")).to_have_text(["large", "(no segment)"])
    expect(page.locator("#caveats")).to_contain_text("a rule stopped (1) have no label")
    page.get_by_label("CHALLENGE_STOP_RATE slider").press("ArrowLeft")
    expect(page.locator("#env")).to_contain_text("C_CHALLENGE=0\nCHALLENGE_STOP_RATE=0.94\n")
    page.get_by_label("Challenge where that is cheapest").uncheck()
    expect(page.locator("#env")).to_contain_text("C_CHALLENGE=\nCHALLENGE_STOP_RATE")

    # A replica with another bundle may accept a policy that this one cannot use.
    with Ledger(tmp_path / "fraudgate.db") as ledger:
        ledger.changes.set(Actor("another replica"), "policy", "other", POLICY.replace("amount >", "colour >"))
    expect(page.locator("#policy-problem")).to_contain_text(re.compile("the one before it still decides.*colour"))
    assert service.metric("fraudgate_policy_rejected") == service.metric("fraudgate_policy_info", version=version) == 1


def test_a_missing_probability_is_shown_as_such(visit, serve, plain, tmp_path):
    without_labels(Bundle.read(plain / "bundle")).write(tmp_path / "bundle")
    service = serve("--model", "bundle")
    service.put(
        "/admin/policy", content='[[rule]]\nname = "all"\nwhen = "amount > 0"\nthen = "review"'
    ).raise_for_status()
    service.post("/score", json={"a": 0, "b": 0, "noise": 0, "Amount": 5}).raise_for_status()
    page = visit(service)
    for panel in ("#verdict", "#flagged"):
        expect(page.locator(panel)).to_contain_text("No probability")
    expect(page.locator(".gauge")).to_have_count(0)
    expect(page.locator("#costs-note")).to_contain_text("no fraud probability")
    assert "NaN" not in page.content()


def test_the_policy_stops_a_string_from_becoming_markup(browser, busy):
    with browser.new_page() as page:
        policy = page.goto(str(busy.base_url)).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        outcome = page.evaluate("() => { try { document.body.innerHTML = '<b>x</b>' } catch (e) { return e.name } }")
        assert outcome == "TypeError"


def test_it_asks_for_the_admin_key_and_works_by_keyboard(visit, serve, ulb_examples):
    service = serve(FRAUDGATE_API_KEYS="pay", FRAUDGATE_ADMIN_KEYS="ops")
    payment = ulb_examples["fraudulent"] | {"transaction_id": "t-1"}
    service.post("/score", json=payment, headers={"authorization": "Bearer pay"}).raise_for_status()
    page = visit(service)
    expect(page.get_by_label("Admin key")).to_be_focused()
    page.keyboard.type("pay\n")
    expect(page.locator("#key-error")).to_contain_text("not an admin key")
    expect(page.locator("main")).to_be_hidden()
    page.keyboard.type("ops\n")
    expect(button(page, "t-1")).to_be_visible()

    page.reload()
    expect(button(page, "t-1")).to_be_visible()
    for keys in ("Tab Tab Tab Tab Enter", "Tab Tab Tab Tab Tab Tab Enter", "Tab Space"):
        for key in keys.split():
            page.keyboard.press(key)
    expect(page.locator(".record")).to_contain_text("C_FN10")
    expect(button(page, "Fraud")).to_have_attribute("aria-pressed", "true")

    button(page, "Forget key").click()
    expect(page.get_by_label("Admin key")).to_be_visible()
    expect(page.locator("#flagged li")).to_have_count(0)


def test_a_narrow_screen_never_scrolls_sideways(visit, busy):
    page = visit(busy)
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("C_FN", exact=True).fill("1e12")
    expect(page.locator("#env")).to_contain_text("C_FN=1e+12")
    button(page, ODD_IDS[-1]).click()
    expect(page.locator(".record")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
