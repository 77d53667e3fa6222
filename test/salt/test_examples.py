"""The manual's examples of several states, with their requisites."""

import re

from rig.manual import STATE, example_states
from rig.salt import Run


def test_requisites_resolve_and_form_no_cycle(minion):
    examples = [(page, text) for page, text in example_states() if len(STATE.findall(text)) > 1]
    assert len(examples) >= 2
    for page, text in examples:
        # Each expression stands for a word of its own, since equal names match the same requisites.
        worded = re.sub(r"{{ *(.*?) *}}", lambda match: re.sub(r"\W", "-", match[1]), text)
        minion.write(text if "{% set" in text else worded)
        # With mock, Salt follows the requisites and calls no state.
        run = Run(minion.run("state.apply", "test", "mock=True"))
        assert not run.failed, page.name
        assert len(run) >= len(STATE.findall(text)), page.name
