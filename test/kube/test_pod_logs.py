from rig.pods import begin
from rig.process import wait_until
from rig.workloads import IMAGE


def test_an_offset_leads_from_an_init_container_to_the_main_one(live, gate):
    init = gate.pod_spec(f"echo preparing; {gate.awaiting('start')}")
    override = {"spec": {"initContainers": [{**init["containers"][0], "name": "init", "image": IMAGE}]}}
    override["spec"]["volumes"] = init["volumes"]
    pending = begin(
        live, 'echo "the key is $KEY"', secret_environment={"KEY": "planted"}, pod_spec_override=override
    )
    pending.wait_for_progress("waiting for pod")
    try:
        wait_until(
            lambda: live.daemon.ok("logs", pending.id).data["logs"] == {"pod": "preparing\n"}, "a line"
        )
        offset = live.daemon.ok("logs", pending.id).data["offset"]
    finally:
        gate.open("start")
    assert pending.result().data["log"] == "the key is <redacted>\n"
    assert live.daemon.ok("logs", pending.id, offset=offset).data["logs"] == {
        "pod": "the key is <redacted>\n"
    }
