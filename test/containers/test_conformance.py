import json

import pytest

from rig import conformance
from rig.cosign import Signer
from rig.process import wait_until

REPOSITORY = "registry.test/conformance"
RESULTS = ["done", "e2e.log", "e2e.tar.gz", "junit_01.xml", "stderr.log"]


@pytest.fixture(scope="module")
def image(any_engine):
    return any_engine.server.load(f"{REPOSITORY}:stand-in", conformance.image())


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_pass_returns_the_counts_and_saves_the_results(daemon, image, results):
    args = {"image": image, "skip": r"\[Serial\]", "results_dir": results, "once": True}
    done = daemon.ok("run_conformance", "test", **args)
    counts = {key: done.data[key] for key in ("ran", "total", "passed", "failed", "skipped", "failed_specs")}
    assert counts == {"ran": 2, "total": 4, "passed": 2, "failed": 0, "skipped": 2, "failed_specs": []}
    assert names(results) == RESULTS
    assert "Test Suite Passed" in (results / "e2e.log").read_text()
    assert daemon.ok("run_conformance", "test", **args).changes == {}


def test_failures_crashes_and_empty_runs_fail(daemon, image, results):
    def fails(cause, **args):
        done = daemon.call("run_conformance", "test", image=image, results_dir=results, **args)
        assert (done.result, cause in done.comment) == (False, True), done
        return done

    failed = fails(f"1 of 3 specs failed\n  {conformance.DNS}", environment={"STAND_IN": "fail"})
    assert (failed.data["failed_specs"], names(results)) == ([conformance.DNS], RESULTS)

    fails("exit code 2 and gave no verdict", environment={"STAND_IN": "crash"})
    assert names(results) == ["e2e.log", "stderr.log"], "an earlier run's report must not stay"
    assert "panic" in (results / "stderr.log").read_text()

    fails("exit code 0 and gave no verdict", environment={"STAND_IN": "silent"})
    fails("ran no spec", focus="matches nothing")
    fails("without running a spec", environment={"E2E_DRYRUN": "true"})
    fails("missing closing ]", focus="[Conformance")


def test_an_adopted_suite_is_interrupted_by_sigint_and_keeps_its_log(daemon, image, results, tmp_path):
    environment = {"STAND_IN": "hang", "STAND_IN_READY": "/signs/ready"}
    args = {"image": image, "results_dir": results, "environment": environment, "binds": f"{tmp_path}:/signs"}
    pending = daemon.begin("run_conformance", "test", **args)
    wait_until((tmp_path / "ready").exists, "the suite to start")
    daemon.kill()
    pending = daemon.start().resend(pending)
    pending.wait_for_progress("Running as")
    daemon.ok("cancel", pending.id)
    assert pending.result().code == "canceled"
    assert (results / "e2e.log").read_text() == "Interrupted by User\n"


def test_the_image_follows_the_server_and_gets_its_credentials(daemon, engine, kubernetes):
    image = f"{REPOSITORY}:{kubernetes.api('/version')['gitVersion']}"
    engine.server.load(image, conformance.image())
    args = {"repository": REPOSITORY, "kubeconfig": kubernetes.kubeconfig, "context": "test"}
    done = daemon.ok("run_conformance", "test", **args)
    assert (done.data["image"], done.data["passed"]) == (image, 3)
    assert f"KUBECONFIG={kubernetes.kubeconfig} E2E_EXTRA_ARGS=--context=test " in done.data["stdout"]
    assert kubernetes.token not in json.dumps(done)


def test_an_image_without_the_demanded_signature_is_not_run(daemon, image, results, netns, tmp_path):
    verify = {"key": Signer(netns, tmp_path / "keys").public}
    done = daemon.call(
        "run_conformance", "test", image=image, results_dir=results, verify=verify, pull="never"
    )
    assert (done.code, "no signature" in done.comment, results.exists()) == ("refused", True, False), done
