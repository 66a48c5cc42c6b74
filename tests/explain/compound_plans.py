"""Seeded compound plans for the event bus, and their minimal fault sets found by exhaustive search."""

import random
from functools import cache
from itertools import combinations

from msgspec.structs import replace

from sim.exchange.source import Source
from sim.faults.plan import parse_plan
from sim.journal.events import Checked, Settled, Verdict
from sim.runtime.api import build_program
from sim.runtime.runner import execute_run

VARIANTS = ("nobody", "steward", "platform")
CALL_FAULTS = ("overloaded", "invalid_json", "truncated", "refusal", "stream_cut", "timeout")


def generate_fault(generator, risk, team):
    selectors = {
        "target": risk.id,
        "count": generator.choice((1, 1, 3)),
        "corrective": generator.random() < 0.4,
    }
    when = generator.choice(("before_work", "during_call", "after_work"))
    return generator.choice(
        [
            {"kind": "malformed", "keep": generator.choice(([], ["service"])), **selectors},
            {"kind": "misrouted", "field": "service", **selectors},
            {
                "kind": "duplicate",
                "by": generator.choice(("producer", "broker")),
                "after": generator.choice((0, 200)),
                **selectors,
            },
            {"kind": "drop", "what": generator.choice(("delivery", "ack")), **selectors},
            {"kind": "delay", "by": generator.choice((1, 40)), **selectors},
            {"kind": "crash", "when": when, "times": generator.choice((1, 2)), **selectors},
            {
                "kind": "crash",
                "agent": team,
                "at": generator.randint(1, 12),
                "restart": generator.random() < 0.7,
            },
            {"kind": "orphaned", "target": f"risks.{risk.service}"},
            {"kind": generator.choice(CALL_FAULTS), "target": risk.id, "count": generator.choice((1, 3, 9))},
            {"kind": generator.choice(CALL_FAULTS), "role": "owner", "count": 9},
        ]
    )


class Case:
    """Two to four faults, most of them on one risk."""

    def __init__(self, seed, programs):
        generator, self.seed, self.program = random.Random(seed), seed, programs[seed % len(programs)]
        world = self.program.scenario.world
        main_risk, tables = generator.choice(world.risks), {}
        for number in range(generator.randint(2, 4)):
            risk = main_risk if generator.random() < 0.75 else generator.choice(world.risks)
            tables[f"f{number}"] = generate_fault(generator, risk, world.services[risk.service].team)
        self.faults, _ = parse_plan(tables, "a test")
        self.run = cache(self._run)
        self.result = self.run(frozenset(self.faults))

    def _run(self, names):
        faults = {name: fault for name, fault in self.faults.items() if name in names}
        program = self.program.replace_scenario(replace(self.program.scenario, faults=faults))
        return execute_run(program, self.seed, Source())

    def rerun(self, faults):
        return self.run(frozenset(name for name, fault in faults.items() if fault.enabled))

    def has_outcome(self, names, finding):
        result = self.run(frozenset(names))
        if finding.outcome == "stayed open":
            return any(not e.ok and finding.subject in e.subjects for e in result.of(Verdict))
        if "parked" in finding.outcome:
            ends = [e for e in result.of(Settled) if finding.subject in e.subjects and e.state != "duplicate"]
            return any(e.parked for e in ends) and all(e.state != "acked" for e in ends)
        check = finding.outcome.removeprefix("failed the check ")
        return any(not e.ok and e.name == check and finding.subject in e.subjects for e in result.of(Checked))

    def find_minimal_sets(self, finding):
        found = []
        for size in range(len(self.faults) + 1):
            for names in map(set, combinations(self.faults, size)):
                if not any(smaller <= names for smaller in found) and self.has_outcome(names, finding):
                    found.append(names)
        return found


def iter_cases(count):
    programs = [build_program("event_bus", name, "none", None, None, None) for name in VARIANTS]
    return (Case(seed, programs) for seed in range(count))
