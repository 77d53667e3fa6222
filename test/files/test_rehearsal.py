"""Dry runs on a new machine, which lacks what earlier states will provide."""

import pytest

from files.trees import contents
from rig.images import file
from rig.process import needs_root
from rig.salt import Minion

STATE = {"envelope": {"state": "rehearsed"}}


def test_a_formula_is_rehearsed_under_salt(short_tmp, daemon, root, image):
    needs_root()
    run = Minion(short_tmp / "minion", daemon.socket).apply(
        f"""
        account:
          user.present:
            - name: not-yet
        {root}/opt/tools/:
          saltbridge.extracted:
            - image: {image(file("ctl"))}
            - source: /ctl
            - user: not-yet
            - group: not-yet
            - require: [account]
        pause:
          saltbridge.image_present:
            - name: 127.0.0.1:1/pause:1
        {root}/ca.crt:
          file.managed:
            - contents: the registry's
        {root}/trusting:
          saltbridge.extracted:
            - image: 127.0.0.1:1/app:1
            - source: /app
            - require:
              - file: {root}/ca.crt
        {root}/independent:
          saltbridge.extracted:
            - image: 127.0.0.1:1/app:1
            - source: /app
        """,
        test=True,
    )
    assert run.pop(f"{root}/independent")["result"] is False
    assert [state["result"] for state in run.values()] == [None] * 5, run
    new = run[f"{root}/opt/tools/"]["changes"][f"{root}/opt/tools/ctl"]["new"]
    assert (new["user"], new["group"], contents(root)) == ("not-yet", "not-yet", {})


def test_what_an_earlier_state_may_provide(daemon, root, image):
    ctl, elsewhere = image(file("ctl")), "127.0.0.1:1/app:1"
    (root / "linked").symlink_to("not-yet")
    (root / "kubeconfig").write_text(
        "{current-context: c, contexts: [{name: c, context: {cluster: c}}],"
        " clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1',"
        " certificate-authority: not-yet.crt}}]}"
    )
    tool = {"name": "ctl", "source": "/ctl"}
    for fun, name, args, missing in [
        ("install_tools", root, {"image": ctl, "tools": [tool], "group": "not-yet"}, "not-yet"),
        ("extract", root / "x", {"image": f"docker-archive:{root}/not-yet", "source": "/ctl"}, "not-yet"),
        ("extract", root / "x", {"image": elsewhere, "source": "/ctl", "pull": "never"}, "pull is never"),
        ("extract", root / "x", {"image": elsewhere, "source": "/ctl", "via": "docker"}, "no-docker.sock"),
        ("extract", root / "linked/x", {"image": ctl, "source": "/ctl"}, "not-yet"),
        ("stage", "files", {"files": [{"image": f"oci:{root}/not-yet", "source": "/ctl"}]}, "not-yet"),
        (
            "install_tools",
            root,
            {"image": ctl, "tools": [{"name": "x", "command": "true"}]},
            "no-docker.sock",
        ),
        ("pull", elsewhere, {"runtime": "containerd"}, "no-containerd.sock"),
        ("run_container", "job", {"image": elsewhere}, "no-docker.sock"),
        ("run_pod", "job", {"image": elsewhere, "command": "true"}, "no-kubeconfig"),
        ("wait_rollout", "ds/agent", {}, "no-kubeconfig"),
        ("cordon", "node", {"kubeconfig": root / "kubeconfig"}, "certificate-authority"),
        ("drain", "node", {}, "no-kubeconfig"),
        ("uncordon", "node", {}, "no-kubeconfig"),
        ("calico_start_migration", "calico", {"config": root / "not-yet"}, "not-yet"),
    ]:
        foreseen = daemon.call(fun, name, test=True, **STATE, **args)
        assert foreseen.result is None, (fun, foreseen)
        assert missing in f"{foreseen.comment} {foreseen.warnings}", (fun, foreseen)
        # Nothing comes before a function, and a real run has had its earlier states.
        for failed in (daemon.call(fun, name, test=True, **args), daemon.call(fun, name, **STATE, **args)):
            assert failed.result is False and missing in failed.comment, (fun, failed)


@pytest.mark.parametrize(
    ("name", "source", "code"), [("x", "/mistyped", "not_found"), (".", "/ctl", "refused")]
)
def test_a_missing_user_hides_no_other_fault(daemon, root, image, name, source, code):
    args = {"image": image(file("ctl")), "source": source, "user": "not-yet"}
    failed = daemon.call("extract", root / name, test=True, **STATE, **args)
    assert (failed.result, failed.code, "not-yet" in failed.comment) == (False, code, False), failed
