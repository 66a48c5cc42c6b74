"""How long the HTML page of a long run takes to write, to open, and to answer a key, in Chromium."""

import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import sim

SERVICE_COUNTS = (8, 6_000)  # the larger gives about 50,000 events
# Each of 1,000 prompts is the whole transcript as one string: about 70 MB in all.
TRANSCRIPT_AGENT = """
import hashlib
async def main(run):
    transcript = ""
    for turn in range(1000):
        transcript += f"Observation: {hashlib.shake_128(bytes(turn)).digest(40).hex(' ')}\\n"
        transcript += await run.ask("clerk", transcript, str, lambda prompt: f"Action {turn}\\n")
"""
# From the key to the end of the frame that shows its effect.
PRESS_KEY_SCRIPT = """async (key) => {
  const start = performance.now();
  document.getElementById("lanes").dispatchEvent(new KeyboardEvent("keydown", { key }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""
KEYS = [*["ArrowRight", "ArrowDown", "f", "+"] * 5, *"-" * 5, "End", "ArrowLeft", "Home", "Escape"]


def measure_command(directory, *arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sim", *arguments], cwd=directory, capture_output=True, check=True)
    return time.perf_counter() - start


def record_event_bus(directory, service_count):
    sim.write_world(sim.generate_world(service_count), directory / "world")
    run = ["event_bus", "--variant", "platform", "--set", "world=world/world.toml"]
    measure_command(directory, *run, "--record", "run.jsonl")


def record_transcript(directory):
    (directory / "agent.py").write_text(TRANSCRIPT_AGENT)
    (directory / "agent.toml").write_text('topology = "agent.py:main"\nroles.clerk.prompt = "Reply."')
    measure_command(directory, "agent.toml", "--record", "run.jsonl")


def measure_page(browser, directory, label):
    write_seconds = measure_command(directory, "report", "run.jsonl", "--out", "run.html")
    page, start = browser.new_page(viewport={"width": 1400, "height": 900}), time.perf_counter()
    page.goto((directory / "run.html").as_uri())
    page.wait_for_selector("#viewer[aria-busy=false]")
    open_seconds, events = time.perf_counter() - start, page.inner_text("#details h3 .hint")
    latencies_ms = [page.evaluate(PRESS_KEY_SCRIPT, key) for key in KEYS]
    print(
        f"{label}, {events}: written in {write_seconds:.1f} s, {(directory / 'run.html').stat().st_size / 1e6:.1f} MB, "
        f"opens in {open_seconds:.2f} s, a key takes {median(latencies_ms):.0f} ms (worst {max(latencies_ms):.0f} ms)"
    )


def main():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        recorders = {
            f"{count:,} services": partial(record_event_bus, service_count=count) for count in SERVICE_COUNTS
        }
        for label, record in (recorders | {"a growing transcript": record_transcript}).items():
            with tempfile.TemporaryDirectory() as directory:
                record(Path(directory))
                measure_page(browser, Path(directory), label)


if __name__ == "__main__":
    main()
