"""Functions in onlyif, unless, module.run and templates."""

import json

from rig import images
from rig.process import REPOSITORY

FUNCTIONS = sorted(
    f"saltbridge.{page.stem}"
    for page in (REPOSITORY / "docs/reference").glob("*.md")
    if f"salt-call saltbridge.{page.stem}" in page.read_text()
)
# Without it, each function waits half a second for a daemon that may be starting.
REFUSED = {"test": "perhaps"}


def uses(label, function, **args):
    """Returns one state for each way to call a function."""
    legacy = {("m_name" if key == "name" else key): value for key, value in args.items()}
    return {
        f"{label} onlyif": {"test.succeed_with_changes": [{"onlyif": [{"fun": function, **args}]}]},
        f"{label} unless": {"test.succeed_with_changes": [{"unless": [{"fun": function, **args}]}]},
        f"{label} new": {"module.run": [{function: [{key: value} for key, value in args.items()]}]},
        f"{label} legacy": {"module.run": [{"name": function}, *({k: v} for k, v in legacy.items())]},
    }


def apply(minion, *groups):
    return minion.apply("#!json\n" + json.dumps({name: s for group in groups for name, s in group.items()}))


def verdicts(run, label):
    """Returns the set of what the four ways made of the function's outcome."""
    assert not {f"{label} onlyif", f"{label} unless"} & run.failed.keys(), run.failed
    ran = {f"{label} onlyif" in run.changed, f"{label} unless" not in run.changed}
    return ran | {run[f"{label} {syntax}"]["result"] for syntax in ("new", "legacy")}


def test_while_the_daemon_is_down_every_use_is_false(minion, daemon):
    daemon.stop()
    assert len(FUNCTIONS) > 30
    asked = ["saltbridge.ping", "kube_node.installed"]
    run = apply(
        minion,
        *(uses(f"down {function}", function) for function in asked),
        *(uses(function, function, **REFUSED) for function in FUNCTIONS),
        uses("later", "test.true"),
    )
    for label in [*FUNCTIONS, *(f"down {function}" for function in asked)]:
        assert verdicts(run, label) == {False}, label
    assert verdicts(run, "later") == {True}
    assert "systemctl start saltbridge" in run["down saltbridge.ping new"]["comment"]
    assert run["down saltbridge.ping legacy"]["changes"]["ret"]["code"] == "unavailable"


def test_with_a_daemon_each_use_follows_the_result(minion, daemon, short_tmp):
    image = f"oci:{images.Image([images.file('tool', 'one')]).write_layout(short_tmp / 'layout')}"
    tool = {"name": str(short_tmp / "tool"), "image": image}
    failed = daemon.call("extract", **tool, source="/absent")
    minion.set_pillar({"saltbridge": {"overrides": {"kubernetes_pause_image": "pause:1"}}})
    true = {
        "ping": uses("ping", "saltbridge.ping"),
        "extract": uses("extract", "saltbridge.extract", **tool, source="/tool"),
        "job": uses("job", "saltbridge.job", name=failed.id),
        "images": uses("images", "kube_node.images"),
        "plan": uses("plan", "kube_node.plan"),
        "off": uses("off", "kube_images.is_off", value="no"),
    }
    false = {
        "absent": uses("absent", "saltbridge.extract", **tool, source="/absent"),
        "wait": uses("wait", "saltbridge.wait", name=failed.id),
        "on": uses("on", "kube_images.is_off", value="yes"),
    }
    code = {"fun": "saltbridge.extract", **tool, "source": "/absent", "get_return": "code"}
    run = apply(
        minion, *false.values(), *true.values(), {"key": {"test.succeed_with_changes": [{"onlyif": [code]}]}}
    )
    assert {label: verdicts(run, label) for label in true | false} == {
        label: {label in true} for label in true | false
    }
    assert "key" in run.changed


def test_a_template_gets_the_whole_failure(minion, daemon):
    daemon.stop()
    run = minion.apply("""
        {%- set answer = salt['saltbridge.ping']() %}
        shown:
          test.succeed_without_changes:
            - comment: {{ answer | json(indent=1) | json }}
    """)
    assert json.loads(run["shown"]["comment"])["code"] == "unavailable"
