"""How quickly the console's panels answer on a large ledger, and what an open console costs /score.

    python benchmarks/ledgers.py big/fraudgate.db --decisions 5000000
    python benchmarks/console.py panels --ledger big/fraudgate.db
    python benchmarks/console.py throughput

Both need Chromium, and `throughput` needs wrk. It adds its payments to the ledger, by default a scratch one.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness import Service

PANELS = {"Now": "#in-force dd", "Try": "#verdict .badge", "Costs": "#comparison tr", "Review": "#flagged li"}
# Noted by the page itself, so that the time which Playwright takes to look is left out.
WATCH = """window.shown = {};
new MutationObserver(() => {
  for (const [name, selector] of Object.entries(%s))
    if (document.querySelector(selector)) shown[name] ??= performance.now();
}).observe(document, {childList: true, subtree: true});"""


def open_console(browser, service):
    page = browser.new_page()
    page.add_init_script(WATCH % json.dumps(PANELS))
    page.goto(str(service.base_url))
    for selector in PANELS.values():
        page.wait_for_selector(selector)
    return page


def panels(browser, service, options):
    # The first visit after a start is the worst: nothing is loaded or cached.
    with options.ledger.open("rb") as ledger:
        os.posix_fadvise(ledger.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    browser.new_page().close()
    for visit in ("first", "second"):
        with open_console(browser, service) as page:
            shown = page.evaluate("shown")
        print(f"ms from navigation, {visit} visit:", ", ".join(f"{name} {shown[name]:.0f}" for name in PANELS))
    flagged = service.get("/admin/flagged").json()
    requests = {
        "Now": ("GET", "/admin/now", None),
        "Try": ("POST", "/admin/trial", service.get("/model").json()["examples"]["fraudulent"]),
        "Costs, read anew": ("POST", "/admin/whatif", {"reread": True}),
        "Costs, slider moved": ("POST", "/admin/whatif", {"C_FN": 500}),
        "Review, latest": ("GET", "/admin/flagged", None),
        "Review, deep page": ("GET", f"/admin/flagged?before={flagged['older'] // 2}", None),
        "Review, filter without a match": ("GET", "/admin/flagged?decision=review", None),
        "Review, search": ("GET", f"/admin/decision?id={flagged['payments'][0]['transaction_id']}", None),
    }
    for name, (method, path, body) in requests.items():
        times = []
        for _ in range(options.rounds):
            started = time.perf_counter()
            service.request(method, path, json=body).raise_for_status()
            times.append(1000 * (time.perf_counter() - started))
        print(f"{name:<32}median {statistics.median(times):6.1f} ms, slowest {max(times):6.1f} ms")


def throughput(browser, service, options):
    script = service.folder / "score.lua"
    examples = service.get("/model").json()["examples"]
    service.post("/score", json=examples["fraudulent"]).raise_for_status()  # So that Review has something to list.
    body = json.dumps(examples["legitimate"])
    script.write_text(f'wrk.method = "POST"\nwrk.body = [[{body}]]\n')

    def rate(seconds=options.seconds):
        command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "-s", script, f"{service.base_url}/score"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "Non-2xx" not in output, output
        return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])

    def polls():
        return service.metric("fraudgate_request_duration_seconds_count", route="other")

    def watched():
        with open_console(browser, service):
            before, measured = polls(), rate()
            assert polls() > before, "The console was not polling."
            return measured

    rate(1)
    pairs = []
    for at in range(options.rounds):
        # In alternating order, so that a growing ledger favours neither.
        pairs.append((rate(), watched()) if at % 2 else (watched(), rate())[::-1])
        print("requests a second: {:,.0f} closed, {:,.0f} open".format(*pairs[-1]), flush=True)
    losses = [100 * (1 - opened / closed) for closed, opened in pairs]
    error = statistics.stdev(losses) / len(losses) ** 0.5
    print(f"An open console costs {statistics.mean(losses):.1f}% (standard error {error:.1f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["panels", "throughput"])
    parser.add_argument("--ledger", type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=4, help="of each run of wrk")
    options = parser.parse_args()
    if options.measure == "panels" and not (options.ledger and options.ledger.is_file()):
        parser.error("panels needs --ledger. Make one with benchmarks/ledgers.py.")
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        Service(folder, FRAUDGATE_LEDGER=options.ledger or "") as service,
    ):
        {"panels": panels, "throughput": throughput}[options.measure](browser, service, options)


if __name__ == "__main__":
    main()
