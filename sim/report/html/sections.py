"""The text sections of the details panel: prompts, replies, message bodies and file diffs."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice

from sim.journal import events as e
from sim.llm.turns import Part, Turn, parse_request
from sim.recording.call import Call
from sim.report.html.section_table import Category, Section


def iter_event_sections(event: e.Event, files: dict[str, str]) -> Iterator[Section]:
    """Yield the sections that `event` itself contains, and apply a file edit to `files`."""
    match event:
        case e.Published():
            if event.sent_as:
                yield Section("body", f"as sent, on {event.sent_as[0]}", event.sent_as[1])
            label = "after the fault" if event.sent_as else "body"
            yield Section("body", f"{label}, on {event.subject}", event.body)
        case e.ServiceOutput():
            yield Section("body", "standard output", event.text)
        case e.FileEdited():
            title = event.path if event.path in files else f"{event.path} (new file)"
            yield Section("diff", title, _format_diff(files.get(event.path), event.content))
            files[event.path] = event.content
        case e.Noted() if event.data:
            yield Section("body", event.kind, event.data)
        case e.Problem() | e.Verdict() | e.Checked() if event.detail:
            yield Section("body", "detail", event.detail)


def split_model_call(call: Call, reply: Turn) -> tuple[list[Section], list[Section]]:
    """Return the sections of the conversation in the model `call`, and those of its other fields and `reply`."""
    (system, *turns), settings = parse_request(call.request)
    return [section for turn in turns for section in _iter_part_sections("prompt", *turn)], [
        *_iter_part_sections("system", *system),
        Section("settings", "settings, tools and schema", settings),
        *_iter_part_sections("reply", *reply),
    ]


def _iter_part_sections(category: Category, role: str, parts: list[Part]) -> Iterator[Section]:
    for part in parts:
        if part.kind == "tool_result":
            title = "tool error" if part.is_error else "tool result"
            yield from _iter_part_sections(category, title, part.content or [Part("text", "")])
        else:
            suffix = {"thinking": " thinking", "tool_call": f" calls the tool {part.name}"}.get(part.kind, "")
            yield Section(category, role + suffix, part.content)


def _format_diff(before: str | None, after: str) -> str:
    old_lines, new_lines = ([] if text is None else text.split("\n") for text in (before, after))
    if not any(lines[-1] for lines in (old_lines, new_lines) if lines):
        old_lines, new_lines = old_lines[:-1], new_lines[:-1]  # a final newline does not start another line
    return (
        "\n".join(islice(unified_diff(old_lines, new_lines, lineterm=""), 2, None))
        or " (written with no change)"
    )
