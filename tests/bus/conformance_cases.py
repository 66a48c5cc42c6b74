"""Conformance scripts: fixed ones with their expected outcomes, and seeded random ones."""

from random import Random

from conformance import Case, Outcome, run_simulated


def parse_steps(text):
    def parse_token(token):
        return token if token.isalpha() else float(token) if "." in token else int(token)

    return [tuple(map(parse_token, step.split())) for step in text.split(";")]


def make_case(text, takes, ends, **settings):
    return Case(parse_steps(text), **settings), Outcome(takes, dict(enumerate(ends.split(), 1)))


FIXED = {
    "an ack ends a message": make_case("publish a; take w; ack 1 1; wait 2; take w", [[(1, 1)], []], "acked"),
    "a decline stops redelivery": make_case(
        "publish a; take w; decline 1 1; wait 2; take w", [[(1, 1)], []], "declined"
    ),
    "a nak redelivers at once": make_case(
        "publish a; take w; nak 1 1; take w; ack 1 2", [[(1, 1)], [(1, 2)]], "acked"
    ),
    "a nak's delay may outlast the lease": make_case(
        "publish a; take w; nak 1 1 2.5; wait 2; take w; wait 1; take w", [[(1, 1)], [], [(1, 2)]], "pending"
    ),
    "the lease runs from delivery": make_case(
        "publish a; wait 2; take w; wait 1; take w; wait 1; take w", [[(1, 1)], [], [(1, 2)]], "pending"
    ),
    "an extension starts the lease again": make_case(
        "publish a; take w; wait 1; extend 1 1; wait 1; take v; wait 1; take v",
        [[(1, 1)], [], [(1, 2)]],
        "pending",
    ),
    "a late extension does not cancel a redelivery": make_case(
        "publish a; take w; wait 2; extend 1 1; take v", [[(1, 1)], [(1, 2)]], "pending"
    ),
    "a late ack counts": make_case("publish a; take w; wait 2; ack 1 1; take w", [[(1, 1)], []], "acked"),
    "a late ack counts while another worker holds the message": make_case(
        "publish a; take w; wait 2; take v; ack 1 1; wait 2; take v", [[(1, 1)], [(1, 2)], []], "acked"
    ),
    "backoff replaces the lease and repeats its last value": make_case(
        "publish a; take w; wait 1; take w; wait 2; take w; wait 1; take w; wait 2; take w; wait 1; take w",
        [[(1, 1)], [(1, 2)], [], [(1, 3)], [], [(1, 4)]],
        "pending",
        lease=9.5,
        backoff=(0.5, 2.5),
        max_deliveries=9,
    ),
    "backoff does not delay a nak": make_case(
        "publish a; take w; nak 1 1; take w",
        [[(1, 1)], [(1, 2)]],
        "pending",
        backoff=(2.5,),
        max_deliveries=9,
    ),
    "the limit counts both naks and timeouts": make_case(
        "publish a; take w; nak 1 1; take w; wait 2; take w; nak 1 3; take w",
        [[(1, 1)], [(1, 2)], [(1, 3)], []],
        "exhausted",
        max_deliveries=3,
    ),
    "the last delivery may still be acked": make_case(
        "publish a; take w; wait 1; ack 1 1; wait 1; take w", [[(1, 1)], []], "acked", max_deliveries=1
    ),
    "a repeat does not refresh the deduplication window": make_case(
        "publish a; wait 2; publish a; wait 1; publish a; take w",
        [[(1, 1), (3, 1)]],
        "pending duplicate pending",
        dedup_window=2.5,
    ),
    "an id stays known after its ack": make_case(
        "publish a; take w; ack 1 1; publish a; take w", [[(1, 1)], []], "acked duplicate"
    ),
    "workers compete, in the order of publishing": make_case(
        "publish a; publish b; publish c; take w 1; take v 1; take w 1; take v 1; ack 2 1",
        [[(1, 1)], [(2, 1)], [(3, 1)], []],
        "pending acked pending",
    ),
    "a redelivery goes before new messages": make_case(
        "publish a; publish b; take w 1; wait 2; take v 1; take v 1",
        [[(1, 1)], [(1, 2)], [(2, 1)]],
        "pending pending",
    ),
    "the pending limit spans workers": make_case(
        "publish a; publish b; publish c; take w 1; take v; take w; ack 1 1; take v",
        [[(1, 1)], [(2, 1)], [], [(3, 1)]],
        "acked pending pending",
        max_pending=2,
    ),
    "a delayed nak counts toward the pending limit": make_case(
        "publish a; publish b; take w; nak 1 1 1.5; take w; wait 2; take w",
        [[(1, 1)], [], [(1, 2)]],
        "pending pending",
        max_pending=1,
    ),
    "a crashed worker's message waits for its lease": make_case(
        "publish a; take w; crash w; take v; wait 2; take v; ack 1 2", [[(1, 1)], [], [(1, 2)]], "acked"
    ),
}


def generate_case(seed, ticks=7):
    """Return a random script. The simulated broker runs each prefix, only to find the open deliveries.

    The scripts avoid the three differences that docs/bus.md lists.
    """
    rng = Random(seed)
    case = Case(
        [],
        lease=rng.choice([0.5, 1.5, 2.5]),
        max_deliveries=rng.choice([None, 1, 2, 4]),
        max_pending=rng.choice([None, None, 1, 2, 3]),
        dedup_window=rng.choice([None, 1.5, 2.5]),
    )
    ids, answers, handles = "abcdefgh", _ANSWERS, []
    if rng.random() < 0.25:
        case.backoff = rng.choice([(0.5, 1.5), (1.5, 2.5), (0.5, 1.5, 2.5)])
        case.max_deliveries = len(case.backoff) + rng.choice([1, 2])  # the server demands more than steps
        ids, answers, case.dedup_window = "a", [("nak",), ("extend",)], None
    for _ in range(ticks):
        for verb in rng.choices(["publish", "take", "answer", "crash"], [5, 6, 6, 1], k=5):
            if verb == "publish":
                case.steps.append((verb, rng.choice(ids)))
            elif verb == "crash":
                case.steps.append((verb, rng.choice("uvw")))
            elif verb == "take":
                case.steps.append((verb, rng.choice("uvw")))
                handles += run_simulated(case).takes[-1]
            elif handles:
                answer, *delay = rng.choice(answers)
                message, attempt = rng.choice(handles[-4:])
                if answer != "extend":
                    handles.remove((message, attempt))
                if run_simulated(case).ends[message] == "exhausted":
                    case.steps.append(("take", "w"))
                    handles += run_simulated(case).takes[-1]
                case.steps.append((answer, message, attempt, *delay))
        case.steps.append(("wait", 1))
    case.steps.append(("take", "w"))
    return case


_ANSWERS = [("ack",), ("ack",), ("nak",), ("nak", 0.5), ("nak", 1.5), ("extend",), ("extend",), ("decline",)]
