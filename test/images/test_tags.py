"""Only a call that succeeds changes what a tag means."""

import pytest

from rig.images import Image, file

ONE, TWO, EMPTY = Image([file("tool", "one")]), Image([file("tool", "two")]), Image([file("other")])


@pytest.fixture(params=["extract", "install_tools", "stage"])
def call(request, daemon, shelf, tmp_path):
    """Pushes an image under the one tag, and reads a path from that tag."""

    def push_and_call(image, source="/tool", **args):
        wanted = {"image": shelf.push("1", image), "source": source}
        shapes = {"install_tools": {"tools": {"name": "tool", **wanted}}, "stage": {"files": wanted}}
        return daemon.call(request.param, tmp_path / "out", **shapes.get(request.param, wanted), **args)

    return push_and_call


def used(result, image):
    return result.result is not False and image.digest in str(result.data)


def test_a_dry_run_or_a_failure_does_not_pin_a_tag(call):
    assert used(call(TWO, test=True), TWO)
    failed = call(EMPTY)
    assert failed.code == "not_found" and "pull: always" not in failed.comment
    assert used(call(ONE), ONE)
    assert used(call(TWO), ONE)


def test_a_failure_does_not_move_a_tag(call):
    assert used(call(ONE), ONE)
    assert call(EMPTY, pull="always").code == "not_found"
    again = call(EMPTY)
    assert used(again, ONE) and not again.changes


def test_a_success_moves_a_tag_even_without_changes(call):
    for image in ONE, TWO, ONE:
        assert used(call(image, pull="always"), image)
    same_bytes = Image([file("tool", "one"), file("other")])
    assert used(call(TWO), ONE)
    assert used(call(same_bytes, pull="always"), same_bytes)
    assert used(call(TWO), same_bytes)


def test_a_missing_path_says_that_the_tag_was_remembered(call):
    call(ONE)
    failed = call(EMPTY, "/other")
    assert f"knows the tag as {ONE.digest}, and pull: always looks it up again" in failed.comment
    assert used(call(EMPTY, "/other", pull="always"), EMPTY)


def test_a_refused_install_does_not_move_a_tag(daemon, shelf, tmp_path):
    wanted = {"image": shelf.push("1", ONE), "source": "/tool"}
    daemon.ok("extract", tmp_path / "tool", **wanted)
    shelf.push("1", TWO)
    assert daemon.call("extract", tmp_path, pull="always", **wanted).code == "refused"
    mismatch = daemon.call("extract", tmp_path / "tool", source_hash="0" * 64, **wanted)
    assert mismatch.code == "corrupt" and f"knows the tag as {ONE.digest}" in mismatch.comment
