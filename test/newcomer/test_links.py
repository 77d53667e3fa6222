"""The links between the repository's Markdown files."""

import collections
import re

from rig.manual import DOCS, PAGES
from rig.process import REPOSITORY, run

FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """Names each heading as GitHub does, which numbers those that repeat."""
    seen = collections.Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def links(page):
    for path, anchor in RELATIVE_LINK.findall(prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{page}: {target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_every_link_leads_somewhere():
    tracked = run(["git", "ls-files", "-z", "*.md"], cwd=REPOSITORY).stdout.split("\0")
    pages = {*PAGES, *(REPOSITORY / name for name in tracked if name)}
    assert not [link for page in sorted(pages) for link in broken_links(page)]


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n```\n# c\n```\n[1](#a-b) [2](page.md#c) [3](gone.md) [4](https://example.com)")
    assert broken_links(page) == [f"{page}: {page}#c", f"{page}: {tmp_path}/gone.md#"]


def test_an_index_lists_every_page():
    indexes = [DOCS / "README.md", DOCS / "reference/README.md"]
    listed = {target for index in indexes for target, _ in links(index)}
    assert not set(DOCS.rglob("*.md")) - listed - set(indexes)
