"""Builds plain data from YAML parser events, with limits on depth and alias expansion."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from sim.world.checker.violation import MAX_DEPTH, RuleViolation, quote_text

MAX_ALIASED_CHARACTERS = 1_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML can be built without libyaml
_KEYWORDS = {
    spelling: value
    for value, words in [
        (None, ["", "~", "null"]),
        (True, ["true", "yes", "on"]),
        (False, ["false", "no", "off"]),
    ]
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_MERGE = "\0<<"  # represents the merge key, which a quoted "<<" is not
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9_]{0,40})")
_FLOAT = re.compile(r"[-+]?[0-9]{0,40}\.[0-9]{1,40}(?:[eE][-+][0-9]{1,3})?")
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(?:str|int|float|bool|map|seq)|!.*")


@dataclass(slots=True)
class _OpenCollection:
    """A list or a mapping that has not ended yet. A mapping's keys and values alternate in `items`."""

    is_mapping: bool
    anchor: str | None
    items: list[Any]
    size: int = 1  # roughly its characters, with aliases written out
    height: int = 1

    def add(self, value: Any, size: int, height: int) -> None:
        """Append `value`, whose tree has the given `size` and `height`."""
        self.items.append(value)
        self.size += size
        self.height = max(self.height, height + 1)


def parse_yaml(text: str) -> Any:
    """Return the document in `text`, or a list of several, with string keys. Raise `RuleViolation` if invalid."""
    stack = [_OpenCollection(False, None, [])]
    anchors: dict[str | None, tuple[Any, int, int]] = {}
    aliased_size = 0
    try:
        for event in yaml.parse(text, _Loader):
            if (tag := getattr(event, "tag", None)) and not _CORE_TAG.fullmatch(tag):
                raise RuleViolation("uses a YAML tag that is not plain data")
            if isinstance(event, yaml.ScalarEvent):
                is_key = stack[-1].is_mapping and len(stack[-1].items) % 2 == 0
                value = _parse_key(event) if is_key else _parse_scalar(event)
                node = anchors[event.anchor] = (value, 1 + len(event.value), 0)
            elif isinstance(event, yaml.CollectionStartEvent):
                _limit_depth(len(stack))
                stack.append(_OpenCollection(isinstance(event, yaml.MappingStartEvent), event.anchor, []))
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                collection = stack.pop()
                value = _build_mapping(collection.items) if collection.is_mapping else collection.items
                node = anchors[collection.anchor] = (value, collection.size, collection.height)
            elif isinstance(event, yaml.AliasEvent):
                node = anchors[event.anchor]
                aliased_size += node[1]
                if aliased_size > MAX_ALIASED_CHARACTERS:
                    raise RuleViolation("repeats too much through aliases")
                _limit_depth(len(stack) - 1 + node[2])
            else:
                continue
            stack[-1].add(*node)
    except yaml.YAMLError, KeyError:  # the second is an alias with no finished anchor
        raise RuleViolation("is not valid YAML") from None
    documents = stack[0].items
    while documents and documents[-1] is None:
        documents.pop()
    return documents if len(documents) > 1 else next(iter(documents), None)


def _limit_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RuleViolation("is not valid YAML")  # the same message as when libyaml's lookahead fails first


def _parse_key(event: yaml.ScalarEvent) -> Any:
    return _MERGE if event.value == "<<" and not event.style else event.value


def _parse_scalar(event: yaml.ScalarEvent) -> Any:
    text, tag = event.value, event.tag or ""
    if tag.startswith("!"):
        return f"{tag} {text}"  # such as `!Ref Port`, which only the file's own program can resolve
    if event.style or tag.endswith(":str"):
        return text
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _FLOAT.fullmatch(text) else _KEYWORDS.get(text, text)


def _build_mapping(items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise RuleViolation("has a key that is not text")
        if key in mapping:
            raise RuleViolation(f"has the key `{quote_text(key)}` twice")
        mapping[key] = value
    merge_sources = mapping.pop(_MERGE, [])
    for source in merge_sources if isinstance(merge_sources, list) else [merge_sources]:
        if not isinstance(source, dict):
            raise RuleViolation("is not valid YAML")
        for key, value in source.items():
            mapping.setdefault(key, value)
    return mapping
