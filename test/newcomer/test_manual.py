"""The manual's own examples, on a real node."""

import json
import re
import shlex

import pytest

from rig import images
from rig.manual import PAGES, blocks, example_states, shows
from rig.process import REPOSITORY, TOOLS
from rig.salt import Run

WRONG_USAGE = {"bad_argument", "unknown_function", "internal"}
# Keeps a dry run short when the example names a cluster or a registry that is not there.
PATIENCE = 3
EXAMPLES_SLS = """#!py
import re
from salt.state import STATE_REQUISITE_IN_KEYWORDS, STATE_REQUISITE_KEYWORDS

def run():
    states = {}
    for number, (page, text) in enumerate(__pillar__["examples"]):
        if "{% set" in text:
            text = __salt__["slsutil.renderer"](string=text, default_renderer="jinja")
        text = re.sub(r"{{.*?}}", "example", text)
        for name, body in __salt__["slsutil.renderer"](string=text, default_renderer="yaml").items():
            for function, args in ({body: []} if isinstance(body, str) else body).items():
                if function.startswith("saltbridge."):
                    args = {"name": name, **{key: value for arg in args or [] for key, value in arg.items()}}
                    args["timeout"] = __pillar__["patience"]
                    own = set(args) - STATE_REQUISITE_KEYWORDS - STATE_REQUISITE_IN_KEYWORDS
                    states[f"{page} {number} {name}"] = {function: [{key: args[key]} for key in own]}
    return states
"""


@pytest.fixture(scope="module")
def tutored(host, downloads):
    """The host after the tutorial, whose every step must have shown what the page says."""
    for language, text in blocks(REPOSITORY / "docs/tutorial.md"):
        if language == "sh":
            output = host.sh(f"cd {downloads}\n{text}")
        else:
            assert shows(output, text), output
    return host


def test_the_tutorial(tutored):
    assert tutored.sh("calicoctl") == "Client Version: v3.27.0"


def test_every_example_state_passes_a_dry_run_or_fails_only_for_what_the_node_lacks(tutored):
    examples = example_states()
    assert len(examples) > 20
    # One run for all, and so without requisites, which reach outside an example.
    tutored.write("/srv/salt/examples.sls", EXAMPLES_SLS)
    pillar = {"examples": [[page.name, text] for page, text in examples], "patience": PATIENCE}
    tutored.write("/srv/pillar/top.sls", "base: {'*': [examples]}")
    tutored.write("/srv/pillar/examples.sls", "#!json\n" + json.dumps(pillar))
    done = tutored.run(
        ["salt-call", "--local", "--out=json", "state.apply", "examples", "test=True"], check=False
    )
    states = json.loads(done.stdout)["local"]
    assert len(states) >= len(examples), states
    wrong = {
        state["__id__"]: state["comment"]
        for state in states.values()
        if state["result"] is False and state.get("code", "internal") in WRONG_USAGE
    }
    assert not wrong


def test_the_rollback_example_restores_the_file_when_the_kubelet_fails(tutored):
    [example] = [
        text for page, text in example_states() if page.name == "roll-back.md" and "rolled_back" in text
    ]
    tutored.write("/srv/salt/upgrade.sls", example)
    tutored.write("/usr/bin/hyperkube", "old")
    tutored.write("/root/new.tar", images.Image([images.file("hyperkube", "new")]).archive("hyperkube:2"))
    pillar = json.dumps({"kubernetes": {"image": "docker-archive:/root/new.tar"}})
    # This node has no cluster, so its kubelet cannot become ready.
    words = ["salt-call", "--local", "--out=json", "state.apply", "upgrade", f"pillar={pillar}"]
    run = Run(tutored.run(words, check=False))
    assert (set(run.failed), run.changed) == ({"kubelet service"}, {"hyperkube binary", "restore hyperkube"})
    assert tutored.sh("cat /usr/bin/hyperkube") == "old"


def test_every_example_call_is_understood(tutored):
    pattern = r"^(?:salt-call (?:--local )?saltbridge\.|salt \S+ saltbridge\.|saltbridge )(\w+(?: .*)?)$"
    calls = {
        shlex.join(
            word for word in shlex.split(call, comments=True) if not word.startswith(("timeout=", "--out="))
        )
        for page in PAGES
        for language, text in blocks(page)
        if language == "sh"
        for call in re.findall(pattern, text.replace("\\\n", ""), re.MULTILINE)
        if (REPOSITORY / f"docs/reference/{call.split()[0]}.md").exists()
        # A shell variable has a value only where its guide is followed.
        and not re.search(r'[ =]"\$\w+"', call)
    }
    assert len(calls) > 30
    wrong = {}
    for call in calls:
        done = tutored.run(["sh", "-c", f"saltbridge {call} timeout={PATIENCE} --test"], check=False)
        if done.returncode == 2 or any(f": {code}:" in done.stderr for code in WRONG_USAGE):
            wrong[call] = done.stderr
    assert not wrong


def test_the_wire_example(tutored):
    page = REPOSITORY / "docs/reference/wire-protocol.md"
    [example] = [text for kind, text in blocks(page) if kind == "python"]
    tutored.write("/root/ping.py", example)
    assert tutored.sh(f"{TOOLS}/salt-3008/bin/python /root/ping.py").startswith("saltbridge ")


def test_a_link_that_the_system_needs_is_not_replaced(tutored):
    image = images.Image([images.file("bin/tool", "text")])
    tutored.write("/root/image.tar", image.archive("tool:1"))
    words = ["image=docker-archive:/root/image.tar", "source=/bin"]
    done = tutored.run(["saltbridge", "extract", "/bin", *words], check=False)
    assert "would break the host" in done.stderr
    assert tutored.sh("readlink /bin") == "usr/bin"
