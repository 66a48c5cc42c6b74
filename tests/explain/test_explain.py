"""The first problem of each kind of bad outcome, on the shipped scenarios and on small ones."""

import asyncio

import pytest
from compound_plans import iter_cases

import sim
from sim.experiments.explain import explain_run

RISK = "bookings-api/no-rate-limit"


def get_findings(scenario, **options):
    return {finding.subject: finding for finding in sim.explain(sim.simulate(scenario, **options)).findings}


def get_causes(scenario, **options):
    return {subject: finding.first_problem for subject, finding in get_findings(scenario, **options).items()}


def test_named_fault_is_in_minimal_set_on_1000_plans():
    named_count = fault_independent_count = journal_only_count = 0
    for case in iter_cases(1000):
        unconfirmed = {finding.subject: finding.fault for finding in explain_run(case.result).findings}
        for finding in explain_run(case.result, case.rerun).findings:
            case_id, sets = (case.seed, finding.subject), case.find_minimal_sets(finding)
            assert set(finding.minimal_set) in sets, case_id
            plan = set(case.faults)
            assert set(finding.necessary) == {
                name for name in plan if not case.has_outcome(plan - {name}, finding)
            }
            if finding.fault is None:
                assert finding.first_problem == "invalid_reply", case_id  # the scripted model's error rate
            elif sets == [set()]:
                # The fault ended the work here. Without it, an invalid reply would have.
                fault_free = {f.subject: f for f in explain_run(case.run(frozenset())).findings}
                assert fault_free[finding.subject].first_problem == "invalid_reply", case_id
                fault_independent_count += 1
            else:
                assert finding.fault in finding.minimal_set, case_id
                assert finding.first_problem == case.faults[finding.fault].kind
                named_count += 1
                journal_only_count += any(unconfirmed[finding.subject] in each for each in sets)
    # The figures in docs/explain.md.
    assert (named_count, fault_independent_count, journal_only_count) == (909, 2, 841)


def test_repaired_fault_is_not_first_problem():
    faults = {
        "misrouted": {"target": RISK, "field": "service"},
        "crash": {"agent": "rentals", "target": RISK, "corrective": True},
    }
    finding = get_findings("event_bus", variant="steward", faults=faults)[RISK]
    assert (finding.first_problem, finding.necessary) == ("crash", ["crash"])
    marks = [(line.text.split()[0], line.mark) for line in finding.story if " fault " in line.text]
    # The steward redelivers after every crash but the last.
    assert marks == [("misrouted", "repaired"), ("crash", "repaired"), ("crash", "first_problem")]


def test_redundant_faults_are_not_necessary():
    faults = {"misrouted": {"target": RISK, "field": "service"}, "drop": {"target": RISK}}
    finding = get_findings("event_bus", variant="nobody", faults=faults)[RISK]
    assert (finding.first_problem, finding.minimal_set, finding.necessary) == ("misrouted", ["misrouted"], [])


@pytest.mark.parametrize(
    ("scenario", "variant", "expected"),
    [
        ("refunds", "naive", {"order-1": "crash"}),
        ("refunds", "idempotent", {}),
        ("incidents/late_duplicate", "incident", {"order-1": "duplicate"}),
        ("incidents/slow_handler", "incident", {"order-1": "lease_expired"}),
        ("incidents/swallowed_retry", "incident", {"order-1": "declined"}),
        ("incidents/swallowed_retry", "correction", {}),
        ("incidents/silent_loss", "incident", {"order-1": "orphaned", "order-2": "crash"}),
        ("incidents/silent_loss", "dead_letters", {"order-1": "orphaned", "order-2": "crash"}),
        ("incidents/poison_neighbours", "incident", {f"order-{n}": "crash" for n in range(2, 7)}),
        ("plan_tree", "flat", {"development.list": "wait_cycle", "held_out.explore": "misquote"}),
        (
            "shared_file",
            "owner",
            {"worker/payments-gateway": "crash", "payments-gateway/hard-coded-secret": "crash"},
        ),
    ],
)
def test_shipped_scenarios(scenario, variant, expected):
    assert get_causes(scenario, variant=variant, seed=6) == expected


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ("lost_lead", "crash"),
        ("lost_worker", "crash"),
        ("lost_request", "drop"),
        ("garbled_request", "malformed"),
    ],
)
def test_missed_hierarchy_deadline_is_attributed_to_fault(plan, cause):
    assert set(get_causes("hierarchy", variant="by_team", faults=f"hierarchy_{plan}").values()) == {cause}


def test_fault_free_regression_has_empty_minimal_set():
    finding = get_findings("shared_file", variant="first_wins", seed=6)["pricing-engine/http_timeout"]
    assert (finding.outcome, finding.first_problem) == ("regressed", "unreviewed_write")
    assert finding.minimal_set == []


def test_problem_attributed_by_topology_comes_first():
    wrong = [
        finding.first_problem
        for seed in range(4)
        for finding in sim.explain(sim.simulate("plan_tree", variant="flat", seed=seed), reruns=0).findings
        if finding.outcome == "got a wrong answer"
    ]
    assert wrong
    assert set(wrong) <= {"drift", "misquote"}


def test_story_is_bounded_and_ordered():
    [finding] = get_findings("incidents/slow_handler", variant="incident").values()
    assert len(finding.story) <= 10 < finding.lines_left_out
    assert [line.event for line in finding.story] == sorted(line.event for line in finding.story)


def test_failure_without_incident_is_unexplained():
    async def main(run):
        run.note("balance", cents=-5)
        await asyncio.sleep(1)
        run.check("solvent", False)

    [finding] = get_findings(main).values()
    assert (finding.subject, finding.first_problem) == ("check solvent", "unexplained")
    assert [(line.seconds, line.text) for line in finding.story] == [
        (0, "main noted balance: cents = -5"),
        (1, "the check solvent failed"),
    ]


def test_incident_propagates_to_downstream_subject():
    async def main(run):
        run.publish("batches", {"price": 1}, correlation="batch")
        async for delivery in run.subscribe("batches", "items"):
            delivery.ack()
            if delivery.subject == "items":
                run.verdict("item", "price" in delivery.body, "had no price")
                break
            run.publish("items", delivery.body, correlation="item")

    assert get_causes(main, faults={"malformed": {"target": "batch"}}) == {"item": "malformed"}
