"""A kubeconfig whose API server is not there, as on a machine that is yet to be set up."""

import json
import socket

import pytest

IMAGE = "registry.invalid/app:1"


@pytest.fixture(params=["refuses", "hangs"])
def kubeconfig(request, short_tmp):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if request.param == "hangs":
            server.listen()
        cluster = {"server": f"https://127.0.0.1:{server.getsockname()[1]}"}
        config = {
            "current-context": "new",
            "clusters": [{"name": "new", "cluster": cluster}],
            "contexts": [{"name": "new", "context": {"cluster": "new"}}],
        }
        (short_tmp / "kubeconfig").write_text(json.dumps(config))
        yield short_tmp / "kubeconfig"


def test_a_dry_run_does_not_wait_for_the_api_server(daemon, kubeconfig):
    dry = {"test": True, "kubeconfig": kubeconfig, "timeout": "1h"}
    calls = [(function, {}) for function in ("cordon", "uncordon", "drain", "wait_rollout")]
    calls += [("run_pod", {"image": IMAGE}), ("run_pod", {"image": IMAGE, "once": True})]
    states = [
        daemon.begin(function, f"web-{n}", envelope={"state": f"web-{n}"}, **dry, **args)
        for n, (function, args) in enumerate(calls)
    ]
    function = daemon.call("cordon", "web", **dry)
    assert function.code == "unavailable" and "cannot reach the API server" in function.comment, function
    for state in states:
        result = state.result()
        assert result.result is None and "cannot reach the API server" in json.dumps(result), result


def test_a_drain_that_cannot_read_its_node_says_what_is_known_of_the_cordon(daemon, kubeconfig):
    result = daemon.fails_late(
        "drain", "worker-1", owner="upgrade", kubeconfig=kubeconfig, saying="has not cordoned node worker-1"
    )
    assert result.code == "timeout", result
    assert f"`saltbridge uncordon worker-1 owner=upgrade kubeconfig={kubeconfig}`" in result.comment
