"""Tasks and replies, and the part of each contract that code can check. Field names are part of prompts."""

from typing import Literal, get_args

from msgspec import Struct

from sim.topologies._common.scan import ScanTask

Stage = Literal["extract", "classify", "prioritise", "plan"]
STAGES: tuple[Stage, ...] = get_args(Stage)
GATE = "gate"
_OUTPUT_FIELDS = {"extract": "evidence", "classify": "severity", "prioritise": "rank", "plan": "action"}


class Fact(Struct, omit_defaults=True):
    id: int
    service: str
    category: str
    evidence: str
    severity: Literal["high", "medium", "low"] | None = None
    rank: int | None = None
    action: str | None = None

    @property
    def key(self) -> str:
        return f"{self.service}/{self.category}"


class StageInput(Struct, omit_defaults=True):
    sources: ScanTask | None = None  # only the first stage has them
    facts: list[Fact] = []


class StageTask(Struct):
    contract: str
    input: StageInput
    rejections: list[str]  # why this stage's earlier outputs were rejected


class StageOutput(Struct):
    facts: list[Fact]


class GateTask(Struct):
    contract: str | None
    input: StageInput
    output: StageOutput


class GateReply(Struct):
    accept: bool
    reason: str


def find_contract_violation(stage: Stage, stage_input: StageInput, facts: list[Fact]) -> str | None:
    """Return why `facts` cannot be the output of `stage` for `stage_input`, judging only structure, or None."""
    field = _OUTPUT_FIELDS[stage]
    if incomplete_fact := next((fact for fact in facts if not getattr(fact, field)), None):
        return f"fact {incomplete_fact.id} has no {field}"
    if sources := stage_input.sources:
        services = {path.partition("/")[0] for path in sources.files}
        for fact in facts:
            if fact.service not in services or fact.category not in sources.categories:
                return f"fact {fact.id} has an unknown service or category: {fact.key!r}"
    elif sorted(fact.id for fact in facts) != sorted(fact.id for fact in stage_input.facts):
        return "the output does not have each fact of the input exactly once"
    if stage == "prioritise" and {fact.rank for fact in facts} != set(range(1, len(facts) + 1)):
        return f"the ranks are not 1 to {len(facts)}"
    return None
