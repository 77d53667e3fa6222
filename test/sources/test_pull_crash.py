"""A pull whose daemon or caller dies still reports the new image."""

from sources.runtimes import tool

from rig.process import unique
from rig.shelf import Shelf


def test_an_image_that_arrived_as_the_daemon_died(make_daemon):
    doomed, other = make_daemon(prefix=()), make_daemon(prefix=())
    with Shelf() as shelf:
        content = tool(unique("late"))
        image = shelf.push("late", content)
        shelf.gate.clear()
        call = doomed.begin("pull", image, runtime="containerd")
        assert shelf.halfway.wait(60)
        doomed.kill()
        shelf.gate.set()
        # What the dead daemon would have left a moment later.
        other.ok("pull", image, runtime="containerd")
        doomed.start()
        assert doomed.resend(call).result().changes == {"digest": {"old": None, "new": content.digest}}
        assert not doomed.ok("pull", image, runtime="containerd").changes


def test_a_result_that_nobody_got(runtime, host, registry):
    image = registry.push(f"{unique('unheard')}:1", tool())
    lost = host.ok("pull", image, runtime=runtime, ack=False)
    assert lost.changes
    assert host.ok("pull", image, runtime=runtime).changes == lost.changes
    assert not host.ok("pull", image, runtime=runtime).changes
