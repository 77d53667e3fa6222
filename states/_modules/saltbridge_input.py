"""
Reads text, booleans and YAML by the daemon's rules. Formulas use ``saltbridge``, not this.

Salt's YAML reads values such as ``no`` and ``010`` in another way than the daemon's, so a
document is never loaded and written again: only the one value that is asked for is touched.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable

import yaml

# The daemon's own limit.
_LONGEST = 256 << 10
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_BYTE_ORDER_MARK = "\ufeff"
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def trimmed(value: object) -> str:
    """
    Return a value as text, without what editors and templates leave around it.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.images  # which calls this
    """
    return _unmarked(str(value)).strip()


def boolean(value: object) -> bool | None:
    """
    Read a boolean in the spellings of YAML. Anything else is None.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.plan  # which calls this
    """
    return _BOOLEANS.get(trimmed(value).lower())


def value_of(text: str, key: str, where: str) -> str | None:
    """
    Return the text that the document has under a key. ``where`` names the document in an error.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.images  # which calls this
    """
    node = _find(_readable(text), key, where)
    return node.value if node else None


def edited(text: str, key: str, edit: Callable[[str], str], where: str) -> str:
    """
    Return the document with ``edit`` applied to the text under a key.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.install_hook  # which calls this
    """
    readable = _readable(text)
    node = _find(readable, key, where)
    if node is None or (new := edit(node.value)) == node.value:
        return text
    written = readable[node.start_mark.index : node.end_mark.index]
    properties = _ANCHOR_AND_TAG.match(written)
    # A block scalar includes the line breaks after it.
    start = node.start_mark.index + (properties.end() if properties else 0)
    end = node.start_mark.index + len(written.rstrip())
    return readable[:start] + json.dumps(new) + readable[end:]


def _unmarked(text: str) -> str:
    return text.lstrip(_BYTE_ORDER_MARK)


def _readable(text: str) -> str:
    """Respell what JSON allows between its values, and YAML does not."""
    text = _unmarked(text)
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text.replace("\t", " ")


def _find(text: str, key: str, where: str) -> yaml.ScalarNode | None:
    if len(text) > _LONGEST:
        raise ValueError(f"{where} is longer than {_LONGEST >> 10} KiB; give it as a map")
    try:
        maps = list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own words quote the text, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"{where} is not valid YAML or JSON{place}") from None
    seen = set()
    while maps:
        node = maps.pop(0)
        if not isinstance(node, yaml.MappingNode) or node in seen:
            continue
        seen.add(node)
        merged: list[yaml.Node] = []
        for name, value in node.value:
            if name.tag == _MERGE:
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif name.value == key:
                return value if isinstance(value, yaml.ScalarNode) and value.tag != _NULL else None
        maps[:0] = merged
    return None
