"""Helpers and Hypothesis strategies for the tests of `hierarchy` and `shared_file`."""

from functools import cache

from hypothesis import strategies as st

import sim
from sim.runtime.program import Program
from sim.runtime.runner import execute_run
from sim.runtime.sources import SourceOptions
from sim.scenario.loading import ScenarioFile, make_layer

SEEDS = range(1, 101)
PRICING, PAYMENTS = "pricing-engine/http_timeout", "payments-gateway/rate_limit"
BOOKINGS_TIMEOUT = "bookings-api/no-timeout"
open_scenario = cache(ScenarioFile.open)


def run_seeds(scenario, variant, overrides=None, seeds=SEEDS, roles=None):
    """Return what `sim.simulate` would for each of `seeds`, reading the files only once."""
    functions = {f"test.py:{role}": function for role, function in (roles or {}).items()}
    role_layer = make_layer({}, "test")._replace(
        table={"roles": {r: {"use": f"test.py:{r}"} for r in roles or ()}}
    )
    layers = [make_layer({key: value}, "test") for key, value in (overrides or {}).items()]
    if overrides and "faults" in overrides:
        layers.insert(0, make_layer({"faults": "none"}, "test"))
    program = Program.from_file(open_scenario(scenario), variant, [*layers, role_layer], functions)
    with SourceOptions().open(program.scenario) as source:
        results = [execute_run(program, seed, source) for seed in seeds]
    for result in results:
        if result.error:
            raise result.error
    return results


def get_verdicts(result):
    return {verdict.subjects[0]: verdict for verdict in result.of(sim.events.Verdict)}


def list_problems(result, subject):
    return [problem.kind for problem in result.of(sim.events.Problem) if subject in problem.subjects]


def list_outcomes(result):
    return [fault.outcome for fault in result.faults]


def count_regressed_runs(results):
    return sum(result.metrics["regressions"] > 0 for result in results)


def assert_run_is_scored(result):
    """Assert that `result` ended, that its verdicts match its metrics, and that every fault was judged."""
    world, verdicts = result.scenario.world, get_verdicts(result)
    assert isinstance(result.events[-1], sim.events.Ended)
    assert sum(verdicts[risk.id].ok for risk in world.risks) == result.metrics["fixed"]
    assert sum(not verdicts[need.id].ok for need in world.needs) == result.metrics["regressions"]
    assert all(list_problems(result, need.id) for need in world.needs if not verdicts[need.id].ok)
    assert "injected" not in list_outcomes(result)


def sample_values(*values):
    return st.sampled_from(values)


_WHEN = sample_values("before_work", "during_call", "after_work")
_AGENTS = sample_values("*", "main", "worker/*", "worker/bookings-api", "lead/*", "lead/platform", "keeper")
_SUBJECTS = sample_values("work.*", "requests.*", "reports.*", "requests.platform", "*")
_SELECTORS = {
    "agent": _AGENTS,
    "target": _SUBJECTS | st.just(BOOKINGS_TIMEOUT),
    "rate": sample_values(0.3, 1.0),
    "count": sample_values(1, 3),
}
_RESTART = {"restart": st.booleans(), "restart_after": sample_values(0, 2, 900)}
_FIELDS = ("key", "value", "reason", "services", "needs", "service", "findings", "sent")
_PROVIDER = (
    "rate_limited overloaded timeout stream_cut truncated invalid_json refusal outage shared_rate_limit"
)


def _build_fault_strategy(kind, required=None, **optional):
    return st.fixed_dictionaries({"kind": kind, **(required or {})}, optional=optional)


plans = st.lists(
    st.one_of(
        _build_fault_strategy(
            st.just("malformed"), keep=st.lists(sample_values(*_FIELDS), unique=True), **_SELECTORS
        ),
        _build_fault_strategy(
            st.just("misrouted"),
            field=sample_values(*_FIELDS),
            to=sample_values("requests.platform", "nowhere"),
            **_SELECTORS,
        ),
        _build_fault_strategy(
            st.just("duplicate"),
            by=sample_values("producer", "broker"),
            after=sample_values(0, 4, 900),
            **_SELECTORS,
        ),
        _build_fault_strategy(st.just("drop"), what=sample_values("delivery", "ack"), **_SELECTORS),
        _build_fault_strategy(st.just("delay"), by=sample_values(5, 295, 300, 900), **_SELECTORS),
        _build_fault_strategy(
            st.just("crash"), {"when": _WHEN}, times=sample_values(1, 7), **_RESTART, **_SELECTORS
        ),
        _build_fault_strategy(
            st.just("crash"), {"at": sample_values(0, 4, 10, 300, 302), "agent": _AGENTS}, **_RESTART
        ),
        _build_fault_strategy(st.just("orphaned"), {"target": _SUBJECTS}),
        _build_fault_strategy(sample_values(*_PROVIDER.split()), **_SELECTORS),
    ),
    min_size=1,
    max_size=5,
).map(lambda faults: {f"fault{number}": fault for number, fault in enumerate(faults)})

buses = st.fixed_dictionaries(
    {"delivery": sample_values("at_most_once", "at_least_once")},
    optional={
        "lease": sample_values(2, 120),
        "prefetch": sample_values(1, 4),
        "validate": st.booleans(),
        "park": st.booleans(),
        "dedup_at_receiver": st.booleans(),
        "on_disconnect": sample_values("requeue", "wait"),
    },
)

_text = st.text(max_size=8)
_keys = sample_values("http_timeout", "http_timeout", "rate_limit", "log_level", "", "a.*") | _text
_values = sample_values("15s", "250ms", "5", "-1", "1e999", "null", "", "{a: [", "9" * 400, "a\nb: c") | _text
_services = sample_values("bookings-api", "pricing-engine", "payments-gateway", "", "platform.yaml") | _text
_paths = (
    sample_values("pricing-engine/config.json", "bookings-api/config.yaml", "platform.yaml", "../x", "")
    | _text
)


def _build_list_strategy(**fields):
    return st.lists(st.fixed_dictionaries(fields), max_size=3)


_needs = _build_list_strategy(
    service=_services, key=_keys, at_least=st.none() | _values, at_most=st.none() | _values
)
worker_replies = st.fixed_dictionaries(
    {
        "files": _build_list_strategy(path=_paths, content=_values),
        "requests": _build_list_strategy(key=_keys, value=_values, reason=_text),
    }
)
sub_lead_replies = st.fixed_dictionaries(
    {
        "requests": _build_list_strategy(
            key=_keys, value=_values, reason=_text, services=st.lists(_services), needs=_needs
        )
    }
)
review_replies = st.fixed_dictionaries(
    {
        "changes": _build_list_strategy(key=_keys, service=st.none() | _services, value=st.none() | _values),
        "reason": _text,
    }
)


def make_constant_role(reply):
    return lambda run, task: reply
