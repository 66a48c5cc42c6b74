import pytest
from harbour import PLAYBOOK, SPEC, fix_risk, make_world, write_file

from sim.errors import BadInput
from sim.world.playbook import apply_fix, wishes
from sim.world.spec import Fix, load_playbook


def find_next_edit(world, service, category=None, file=None, team="fleet"):
    return apply_fix(PLAYBOOK, world.files_of(service), category, file, SPEC.teams, team)


@pytest.mark.parametrize("risk", SPEC.risks, ids=lambda risk: risk.id)
def test_apply_fix_fixes_one_risk_and_is_idempotent(risk):
    world = make_world()
    fix_risk(world, risk)
    assert SPEC.risks_by_id.keys() - world.open_risks().keys() == {risk.id}
    assert world.broken_needs() == {}
    assert find_next_edit(world, risk.service, risk.category, risk.file) is None


def test_apply_fix_without_filter_makes_one_edit_per_risk():
    world, categories = make_world(), []
    for service in SPEC.services:
        while edit := find_next_edit(world, service):
            write_file(world, edit.path, edit.content)
            categories.append(f"{service}/{edit.category}")
    assert sorted(categories) == sorted(SPEC.risks_by_id) and world.open_risks() == {}


def test_apply_fix_returns_none_for_unmatched_filter():
    assert find_next_edit(make_world(), "bookings-api", category="no-backup") is None
    assert find_next_edit(make_world(), "bookings-api", file="notifications/mailer.py") is None


@pytest.mark.parametrize(("caller", "named"), [("money", "money"), ("steward", "rentals")])
def test_apply_fix_uses_caller_team_if_known(caller, named):
    assert (
        f"owner: {named}\n"
        in find_next_edit(make_world(), "fleet-telemetry", "no-owner", team=caller).content
    )


@pytest.mark.parametrize(("value", "written"), [(10, "n10"), (10.0, "n10.0"), (r"\1", r"n\1")])
def test_apply_fix_inserts_value_literally(value, written):
    entry = Fix(category="c", files=("*",), find="(n)x", replace=r"\1{value}", values=(value,))
    assert apply_fix([entry], {"s/f": "nx"}, None, None, [], "").content == written


def test_shared_requests_fix_their_risks_and_can_break_each_need():
    requested, broken_need_ids = [], set()
    for service in SPEC.services:
        for request in wishes(PLAYBOOK, make_world().files_of(service)):
            requested.append(f"{service}/{request.category}")
            for value in request.values:
                world = make_world()
                world.set_default(request.key, value)
                assert world.why_open(requested[-1]) is None
                broken_need_ids |= world.broken_needs().keys()
    assert requested == ["bookings-api/no-timeout", "bookings-api/no-rate-limit", "notifications/no-timeout"]
    assert broken_need_ids == {need.id for need in SPEC.needs}


@pytest.mark.parametrize(
    ("find", "replace", "expected_message"),
    [
        ("(", "", "`find` is not a regular expression"),
        ("a", r"\2", "`replace` does not match"),
        ("a", r"\g<name>", "`replace` does not match"),
        ("a", "{value}", "`values` is missing"),
    ],
)
def test_load_playbook_locates_invalid_entry(tmp_path, find, replace, expected_message):
    path = tmp_path / "playbook.toml"
    path.write_text(f"[[fixes]]\ncategory = 'c'\nfiles = ['*']\nfind = '{find}'\nreplace = '{replace}'\n")
    with pytest.raises(BadInput, match=rf"playbook.toml:1: fixes\[1\]: {expected_message}"):
        load_playbook(path)
