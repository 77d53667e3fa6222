"""The manual's pages and their examples."""

import re
import textwrap

from rig.process import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
STATE = re.compile(r"^  saltbridge\.\w+", re.MULTILINE)


def blocks(page):
    """Returns the language and text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def listed_blocks(page):
    """Returns the same for the blocks that are indented, as in the steps of a list."""
    found = re.findall(r"^( +)```(\w*)\n(.*?)^\1```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def follow(page, node, folder="/root"):
    """Saves the page's files on a node, runs its commands, and checks what it says that they print."""
    output = ""
    for language, text in blocks(page):
        if language == "yaml" and (path := re.match(r"# (/\S+)\n", text)):
            node.write(path[1], text)
        elif language == "sh":
            printed = node.sh(f"cd {folder}\n{text}")
            output = re.sub(r"^ +(Started|Duration): .*", "", printed, flags=re.MULTILINE)
        elif language == "text":
            assert shows(output, text), output


def example_states():
    """Returns the page and text of each block that holds a saltbridge state."""
    return [
        (page, text)
        for page in PAGES
        for language, text in blocks(page) + listed_blocks(page)
        if language == "yaml" and STATE.search(text)
    ]


def shows(output, excerpt):
    """Spacing is ignored, and an ellipsis stands for anything."""
    parts = (re.escape("".join(part.split())) for part in excerpt.split("…"))
    return re.search(".*".join(parts), "".join(output.split()))
