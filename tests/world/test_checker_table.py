import pytest
from edit_table import FIXED, ROWS
from harbour import SPEC, make_world, replace_text


@pytest.mark.parametrize(("risk", "verdict", "edits"), ROWS, ids=[f"{r[0]}-{n}" for n, r in enumerate(ROWS)])
def test_checker_accepts_valid_fix_and_explains_invalid_one(risk, verdict, edits):
    world = make_world()
    for edit in edits:
        replace_text(world, *edit)
    reason = world.why_open(risk)
    assert reason is None if verdict is FIXED else verdict in (reason or "")


def test_table_has_valid_and_invalid_fix_for_every_risk():
    covered = {(risk, verdict is FIXED) for risk, verdict, _ in ROWS}
    assert covered == {(risk.id, valid) for risk in SPEC.risks for valid in (True, False)}
