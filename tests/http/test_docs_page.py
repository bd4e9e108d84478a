"""/docs in headless Chromium, on a real service, with every other host blocked."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Service

KEYS = {"FRAUDGATE_API_KEYS": "a-key-for-scoring", "FRAUDGATE_ADMIN_KEYS": "a-key-for-admins"}
REPORT_REFUSALS = """
    addEventListener("securitypolicyviolation", (event) => refused(`${event.violatedDirective} ${event.blockedURI}`))
"""
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("keyed"), **KEYS) as service:
        yield service


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def faults():
    """Script errors, foreign requests, files that did not load, and whatever the page's policy refused."""
    return []


@pytest.fixture
def visit(browser, faults):
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.expose_function("refused", lambda what: faults.append(what))
    context.add_init_script(REPORT_REFUSALS)

    def open_docs(service, query=""):
        page, home = context.new_page(), f"http://127.0.0.1:{service.port}/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.on("response", lambda reply: reply.ok or reply.request.method == "POST" or faults.append(reply.url))
        page.goto(f"{home}docs{query}")
        expect(page.locator(".opblock").first).to_be_visible()
        return page

    yield open_docs
    context.close()


def try_score(page):
    operation = page.locator("#operations-default-score")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_role("button", name="Execute").click()
    return operation.locator(".live-responses-table .response")


def test_the_page_shows_every_route_and_asks_no_other_host(visit, keyed, faults):
    page = visit(keyed)
    paths = keyed.get("/openapi.json").json()["paths"]
    expect(page.locator(".opblock-summary-path")).to_have_text([path for path in paths for _ in paths[path]])
    expect(page.locator(".opblock-summary").first).to_have_css("display", "flex")
    for summary in page.locator(".opblock-summary-control").all():
        summary.click()
    expect(page.locator(".responses-wrapper")).to_have_count(sum(map(len, paths.values())))
    assert keyed.get(page.locator("link[rel=icon]").evaluate("link => link.href")).is_success
    assert faults == []


def test_with_keys_a_payment_is_scored_only_after_authorize_and_the_key_is_not_stored(visit, keyed, faults):
    page = visit(keyed)
    reply = try_score(page)
    expect(reply.locator(".response-col_status")).to_have_text("401")

    page.get_by_role("button", name="Authorize", exact=True).click()
    dialog = page.locator(".modal-ux")
    dialog.get_by_role("textbox").fill(KEYS["FRAUDGATE_API_KEYS"])
    dialog.get_by_role("button", name="Apply credentials").click()
    dialog.locator(".btn-done").click()
    page.get_by_role("button", name="Execute").click()
    expect(reply.locator(".response-col_status")).to_have_text("200")
    expect(reply).to_contain_text('"decision": "decline"')
    assert KEYS["FRAUDGATE_API_KEYS"] not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, document.cookie])"
    )
    assert faults == []


def test_without_keys_a_payment_is_scored_at_once(visit, serve, faults):
    expect(try_score(visit(serve())).locator(".response-col_status")).to_have_text("200")
    assert faults == []


def test_a_link_cannot_make_the_page_load_another_document(visit, keyed, faults):
    page = visit(keyed, "?url=/healthz&configUrl=/readyz")
    expect(page.locator(".info .title")).to_contain_text("fraudgate")
    assert faults == []


def test_the_policy_stops_inline_scripts_and_requests_to_another_origin(visit, keyed, serve):
    page, other = visit(keyed), serve()
    page.evaluate("document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None
    ask = "address => fetch(address, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')"
    assert page.evaluate(ask, f"http://127.0.0.1:{keyed.port}/healthz") == "sent"
    assert page.evaluate(ask, f"http://127.0.0.1:{other.port}/healthz") == "refused"


@pytest.mark.parametrize("name", ["oauth2-redirect", "__init__.py", "..%2Fmain.py", "%2E%2E/model", ""])
def test_nothing_else_is_served_under_docs(keyed, name):
    assert keyed.get(f"/docs/{name}").status_code == 404
