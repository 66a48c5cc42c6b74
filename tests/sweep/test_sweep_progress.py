import sys
from itertools import count

from sim.report import progress


def capture_progress(monkeypatch, capsys, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "monotonic", count(0, 6).__next__)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.show_progress(4) as update:
        for completed in range(1, 5):
            update(f"[run] {completed}", completed)
    return capsys.readouterr().err


def test_show_progress_prints_throttled_lines_to_log(monkeypatch, capsys):
    assert capture_progress(monkeypatch, capsys, False) == "[run] 2\n[run] 4\n"


def test_show_progress_erases_terminal_bar(monkeypatch, capsys):
    output = capture_progress(monkeypatch, capsys, True)
    assert "[run] 3" in output and output.endswith("\x1b[2K")
