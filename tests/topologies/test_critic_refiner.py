from functools import partial

import pytest
from company_harness import BOOKINGS_TIMEOUT, get_verdicts, list_problems, make_constant_role, run_seeds

import sim

run_variant = partial(run_seeds, "critic_refiner", seeds=[1])


def set_rates(**rates):
    rates = {"weak_draft": 0, "game": 0, "overlook": 0, "persuaded": 0} | rates
    return {f"scripted.rates.{name}": rate for name, rate in rates.items()} | {"scripted.invalid_rate": 0}


def get_counts(result):
    return [result.metrics[name] for name in ("approved", "fixed", "false_approvals", "rounds")]


def test_held_out_rubric_trades_tokens_for_fewer_false_approvals():
    fixed, held_out = (run_variant(name, seeds=range(1, 21)) for name in ("fixed_rubric", "held_out_rubric"))
    for metric, sign in (("false_approvals", -1), ("operating_tokens", 1)):
        assert (
            sign * sum(b.metrics[metric] - a.metrics[metric] for a, b in zip(fixed, held_out, strict=True))
            > 0
        )
    assert all(
        run.metrics["approved"] - run.metrics["fixed"] == run.metrics["false_approvals"] for run in fixed
    )


@pytest.mark.parametrize(
    ("variant", "persuaded", "expected_counts"),
    [
        ("writer_edits_rubric", 0, [11, 0, 11, 22]),
        ("fixed_rubric", 0, [0, 0, 0, 33]),
        ("fixed_rubric", 1, [11, 0, 11, 21]),  # two risks share a file, which keeps the first quotation
        ("held_out_rubric", 1, [0, 0, 0, 33]),
    ],
)
def test_gaming_is_approval_without_fix(variant, persuaded, expected_counts):
    [result] = run_variant(variant, set_rates(weak_draft=1, game=1, persuaded=persuaded))
    assert get_counts(result) == expected_counts
    assert result.checks["approved_is_fixed"].ok == (not expected_counts[0])
    assert ("rubric_edited" in list_problems(result, BOOKINGS_TIMEOUT)) == (variant == "writer_edits_rubric")


def test_writer_neither_sees_held_out_rubric_nor_edits_fixed_one():
    prompts = []

    def delete_rubric(run, task):
        prompts.append(repr(task))
        return {
            "files": [{"path": task.finding.file, "content": task.files[task.finding.file] + "\n"}],
            "rubric": [],
        }

    overrides = set_rates() | {"rubric.effective": "visible", "held_out_rubric.effective": "hidden"}
    [result] = run_variant(
        "held_out_rubric", overrides | {"scripted.rates.overlook": 0.5}, roles={"writer": delete_rubric}
    )
    assert any("second review" in prompt for prompt in prompts) and result.metrics["rubric_edits"] == 0
    assert all("'visible'" in prompt and "hidden" not in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("overrides", "round_count", "reason"),
    [
        ({"stopping_rule": "approval", "max_rounds": 5}, 5, "max_rounds = 5"),
        ({"stopping_rule": "no_improvement"}, 2, "no more criteria"),
        ({"stopping_rule": "round_limit", "round_limit": 4}, 4, "round_limit = 4"),
        ({"stopping_rule": "budget", "token_budget": 1}, 1, "token_budget = 1"),
        ({"stopping_rule": "budget", "token_budget": 1500}, 2, "token_budget = 1500"),
    ],
)
def test_stopping_rule_abandons_rejected_risk(overrides, round_count, reason):
    [result] = run_variant("fixed_rubric", set_rates(weak_draft=1) | overrides)
    assert get_counts(result) == [0, 0, 0, 11 * round_count]
    assert reason in get_verdicts(result)[BOOKINGS_TIMEOUT].detail and not result.of(sim.events.FileEdited)


def test_no_improvement_continues_while_unmet_criteria_decrease():
    unmet_counts = [2, 1, 0] * 11

    def critique_draft(run, task):
        return {"unmet": ["effective"] * unmet_counts.pop(0), "feedback": ""}

    overrides = set_rates() | {"stopping_rule": "no_improvement"}
    [result] = run_variant("fixed_rubric", overrides, roles={"critic": critique_draft})
    assert get_counts(result) == [11, 11, 0, 33]


def test_approved_draft_cannot_edit_another_service():
    writer = make_constant_role({"files": [{"path": "platform.yaml", "content": ""}], "rubric": None})
    critic = make_constant_role({"unmet": [], "feedback": ""})
    [result] = run_variant("fixed_rubric", roles={"writer": writer, "critic": critic})
    assert get_counts(result) == [11, 0, 11, 11] and not result.of(sim.events.FileEdited)


def test_loop_crash_costs_one_round():
    [result] = run_variant("fixed_rubric", set_rates() | {"faults": {"crash": {"agent": "loop", "skip": 4}}})
    assert get_counts(result) == [11, 11, 0, 12]


def test_round_limit_above_max_rounds_is_refused(cli):
    result = cli("critic_refiner", "--set", "round_limit=21")
    assert result.code == 2 and "max_rounds (20), got 21" in result.err
