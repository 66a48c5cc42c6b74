import hashlib

import pytest
from sweep_helpers import read_files, write_scenario

import sim

# `broken` is 1 in the first `breaks` seeds, and `size` is the seed plus `breaks`.
BODY = """
assert (settings["breaks"], run.seed) != (9, 9)
run.metric("broken", int(run.seed <= settings["breaks"]))
run.metric("size", run.seed + settings["breaks"])"""
VARIANTS = "variants = { none.breaks = 0, two.breaks = 2, four.breaks = 4, raises.breaks = 9 }"
RULE = 'measure = "broken"\nruns = 10\nat_least = 3\nat_most = 1\n'
CASES = [
    ("hit", "range", 'measure = "size"\ncell = "two"\nbetween = [7.5, 8]'),
    ("mixed", "range", 'measure = "size"\ncell = "two"\nbetween = [8, 9]\nnear = [7, 10]'),
    ("miss", "range", 'measure = "size"\ncell = "two"\nbetween = [8, 9]'),
    ("hit", "range", 'measure = "size"\ncell = "two"\nstatistic = "least"\nbetween = [3, 3]'),
    ("hit", "range", 'measure = "broken"\ncell = "four"\nstatistic = "total"\nbetween = [4, 4]'),
    ("unscored", "range", 'measure = "size"\ncell = "raises"\nbetween = [0, 99]'),
    ("unscored", "range", 'measure = "sise"\ncell = "two"\nbetween = [0, 99]'),
    ("hit", "order", 'measure = "size"\nascending = ["none", "two", "four"]'),
    ("mixed", "order", 'measure = "size"\nascending = ["none", "four", "two"]'),
    ("miss", "order", 'measure = "size"\nascending = ["four", "none"]'),
    ("miss", "order", 'measure = "run.tokens"\nascending = ["none", "two"]'),
    ("hit", "rule", RULE + 'here = "four"\nthere = "none"'),
    ("mixed", "rule", RULE + 'here = "two"\nthere = "none"'),
    ("mixed", "rule", RULE + 'here = "four"\nthere = "two"'),
    ("miss", "rule", RULE + 'here = "none"\nthere = "four"'),
    ("hit", "rule", RULE.replace("broken", "size") + 'below = 4\nhere = "none"\nthere = "two"'),
]
CORRECT_PREDICTION = (
    '[[range]]\nclaim = "Ça tient"\nmeasure = "fixed"\ncell = "platform"\nbetween = [11, 11]\n'
)
ARGUMENTS = ("sweep", "event_bus", "--seeds", "1-2", "--jobs", 1, "--out", "out", "--predictions", "p.toml")


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scores")
    tables = (f'[[{kind}]]\nclaim = "{index}"\n{table}\n' for index, (_, kind, table) in enumerate(CASES))
    (directory / "p.toml").write_text("".join(tables))
    summary = sim.sweep(
        write_scenario(directory, BODY, VARIANTS), predictions=directory / "p.toml", out=directory / "out"
    )
    return {int(score.claim): score for score in summary.predictions}


@pytest.mark.parametrize("index", range(len(CASES)))
def test_prediction_scores(scores, index):
    assert scores[index].score == CASES[index][0]


def test_miss_exits_1_only_with_fail_on_miss(cli, tmp_path):
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION.replace("platform", "nobody"))
    assert (cli(*ARGUMENTS).code, cli(*ARGUMENTS, "--fail-on-miss").code) == (0, 1)


def test_predictions_are_stored_before_first_run(cli, tmp_path):
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION)
    write_scenario(tmp_path, "run.world", "[variants.platform]")
    assert cli("sweep", "team.toml", *ARGUMENTS[2:]).code == 2
    files = read_files("out")
    assert (
        files["runs.jsonl"] == b""
        and hashlib.sha256(CORRECT_PREDICTION.encode()).hexdigest().encode() in files["sweep.json"]
    )


def test_resume_rejects_changed_predictions(cli, tmp_path):
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION.replace("[11, 11]", "[0, 1]"))
    cli(*ARGUMENTS)
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION)
    refused = cli(*ARGUMENTS)
    assert refused.code == 2 and "predictions have changed" in refused.err
    assert "1 miss" in cli(*ARGUMENTS[:-2]).out


def test_predictions_hash_ignores_bom_and_crlf(cli, tmp_path):
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION)
    clean = cli(*ARGUMENTS, "--fail-on-miss")
    (tmp_path / "mes prévisions.toml").write_bytes(
        ("\ufeff" + CORRECT_PREDICTION.replace("\n", "\r\n")).encode()
    )
    saved = cli(*ARGUMENTS[:-1], "mes prévisions.toml", "--fail-on-miss")
    assert (saved.code, saved.out) == (0, clean.out) and "Ça tient" in saved.out


def test_prediction_selects_cell_by_faults_and_axes(tmp_path):
    cell = '{ variant = "nobody", faults = ["orphaned"], axes = { bus.lease = 20 } }'
    (tmp_path / "p.toml").write_text(CORRECT_PREDICTION.replace('"platform"', cell))
    matrix = {"combine": "each", "axes": {"bus.lease": ["10s", "20s"]}}
    summary = sim.sweep(
        "event_bus", seeds=1, matrix=matrix, predictions=tmp_path / "p.toml", out=tmp_path / "out"
    )
    (score,) = summary.predictions
    assert "nobody (orphaned, bus.lease=20s)" in score.expected and score.observed == "9"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            CORRECT_PREDICTION + CORRECT_PREDICTION.replace("platform", "platfrom"),
            "p.toml:6: range[2]: the sweep has no variant `platfrom`",
        ),
        (CORRECT_PREDICTION + "runs = 10", "assumes 10 seeds"),
        (CORRECT_PREDICTION.replace("[11, 11]", "[11, 1]"), "swap"),
        (CORRECT_PREDICTION.replace("between", "betwen"), "Did you mean `between`"),
        (
            CORRECT_PREDICTION.replace('"platform"', '{ variant = "nobody", faults = ["crash"] }'),
            "exactly these faults",
        ),
        (
            CORRECT_PREDICTION + 'statistic = "Least"',
            "p.toml:6: range[1].statistic: 'Least' is not one of the choices",
        ),
        ("", "predicts nothing"),
    ],
)
def test_invalid_prediction_is_rejected_before_writing(cli, tmp_path, text, expected_message):
    (tmp_path / "p.toml").write_text(text)
    result = cli(*ARGUMENTS)
    assert result.code == 2 and expected_message in result.err and not (tmp_path / "out").exists()


def test_scripted_event_bus_prediction_scores(tmp_path):
    scores = sim.sweep("event_bus", predictions="event_bus", out=tmp_path).predictions
    structural = [
        each for each in scores if any(f".{name}." in each.expected for name in ("crash", "misrouted"))
    ]
    assert [each.score for each in structural] == ["hit"] * 6
    assert [each.score for each in scores if "a run takes" in each.claim] == ["miss"] * 3


def test_scripted_hierarchy_prediction_scores(tmp_path):
    summary = sim.sweep("hierarchy", matrix="matrix_blind", predictions="hierarchy", out=tmp_path)
    *_, order, rule = summary.predictions
    assert (order.score, rule.score, rule.observed) == ("hit", "hit", "10, 0")
    missed = [
        each.claim for each in summary.predictions if each.score != "hit" and "tokens" not in each.claim
    ]
    assert missed == ["Blind, by_technology regresses in 2 runs of 10"]


def test_scripted_shared_file_prediction_scores(tmp_path):
    scores = sim.sweep("shared_file", predictions="shared_file", out=tmp_path).predictions
    assert [each.score for each in scores] == ["hit", "miss", "hit", "hit"]
