import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOPOLOGY_NAMES = {path.name for path in (ROOT / "sim/topologies").glob("[!_]*")}


def read_table(page, heading):
    """Return the cells of each variant in the table under `heading`, by column."""
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", section, re.M)
    )
    return {row[0].replace("`", ""): dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_generator_measures_every_design(tmp_path):
    command = [
        sys.executable,
        ROOT / "benchmarks/topologies/compare.py",
        "--seeds",
        "1",
        "--out",
        tmp_path / "page.md",
    ]
    subprocess.run(command, check=True, timeout=300)
    page = (tmp_path / "page.md").read_text()
    survival, tokens = read_table(page, "Runs that survive, in %"), read_table(page, "Extra tokens")
    assert "**scripted**" in page and "not injected" not in page
    assert {name.split()[0] for name in survival} == TOPOLOGY_NAMES
    assert survival["event_bus nobody"]["drop"] == "0 [0, 98]"
    assert survival["event_bus nobody"]["duplicate"] == "0 [0, 98]"  # all work is done, but some twice
    assert survival["event_bus platform"]["drop"] == "100 [2, 100]"
    assert int(tokens["event_bus nobody"]["duplicate"]) > 0 == int(tokens["event_bus platform"]["duplicate"])

    # A new variant or fault requires a new page.
    published = read_table((ROOT / "docs/choosing-a-topology.md").read_text(), "Extra tokens")
    assert {name: list(row) for name, row in published.items()} == {
        name: list(row) for name, row in tokens.items()
    }
