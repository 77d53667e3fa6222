"""The manual's pages and their examples."""

import re

from rig.process import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
STATE = re.compile(r"^  saltbridge\.\w+", re.MULTILINE)


def blocks(page):
    """Returns the language and text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def example_states():
    """Returns the page and text of each block that holds a saltbridge state."""
    return [
        (page, text)
        for page in PAGES
        for language, text in blocks(page)
        if language == "yaml" and STATE.search(text)
    ]
