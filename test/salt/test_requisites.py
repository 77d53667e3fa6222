"""`extracted` under each of Salt's requisites, from a registry and from Docker."""

import pytest

from rig import images
from rig.daemon import Daemon
from rig.process import unique

FORMULA = """
{% set home = pillar.home %}
before:
  cmd.run:
    - name: cat {{ home }}/tool || echo absent
    - prereq: [saltbridge: tool]

tool:
  saltbridge.extracted:
    - name: {{ home }}/tool
    - image: {{ pillar.image }}
    - source: [/usr/bin/tool, /tool]
    - mode: 0751
    - watch_in: [cmd: watcher]

requirer:
  test.succeed_without_changes:
    - require: [saltbridge: tool]

watcher:
  cmd.wait:
    - name: cat {{ home }}/tool

follower:
  cmd.run:
    - name: cat {{ home }}/tool
    - onchanges: [saltbridge: tool]

rescuer:
  test.succeed_with_changes:
    - onfail: [saltbridge: tool]
"""
ON_NEW_BYTES = {"before", "tool", "watcher", "follower"}


@pytest.fixture
def daemon(short_tmp, netns, docker):
    with Daemon(short_tmp / "daemon", {"docker_host": docker.host}, netns.prefix) as started:
        yield started


def tool(content, *more):
    return images.Image([images.file("tool", content), *more], Volumes={"/data": {}})


def test_every_requisite(minion, registry, docker, short_tmp):
    def apply(image, test=False):
        return minion.apply(FORMULA, test=test, pillar={"home": short_tmp, "image": image})

    one = registry.push(f"{unique('tool')}:1", tool("one"))
    predicted = apply(one, test=True)
    assert (predicted.returncode, predicted["tool"]["result"]) == (0, None)
    assert predicted.changed >= ON_NEW_BYTES
    assert not (short_tmp / "tool").exists()

    first = apply(one)
    assert (first.returncode, first.changed) == (0, ON_NEW_BYTES)
    assert first["tool"]["changes"] == predicted["tool"]["changes"]
    assert (first["before"]["changes"]["stdout"], first["watcher"]["changes"]["stdout"]) == ("absent", "one")
    assert (short_tmp / "tool").stat().st_mode & 0o7777 == 0o751

    same_bytes = apply(docker.load(f"{unique('tool')}:1", tool("one", images.file("other"))))
    assert (same_bytes.changed, same_bytes.failed) == (set(), {})

    second = apply(docker.load(f"{unique('tool')}:2", tool("two")))
    assert second.changed == ON_NEW_BYTES
    assert (second["before"]["changes"]["stdout"], second["follower"]["changes"]["stdout"]) == ("one", "two")
    assert (docker.containers(), docker.volumes()) == ([], [])


def test_a_failure_skips_dependants_and_runs_onfail(minion, registry, short_tmp):
    image = registry.push(f"{unique('tool')}:1", images.Image([images.file("other")]))
    without_prereq = FORMULA.replace("- prereq: [saltbridge: tool]", "- onlyif: 'false'")
    run = minion.apply(without_prereq, pillar={"home": short_tmp, "image": image})
    assert run.returncode != 0
    assert (set(run.failed), run.changed) == ({"tool", "requirer", "watcher"}, {"rescuer"})
    assert "/usr/bin/tool" in run.failed["tool"]


def test_parallel_states_and_a_mistyped_argument_that_fails_alone(minion, registry, short_tmp):
    image = registry.push(f"{unique('tool')}:1", tool("one"))
    run = minion.apply(f"""
        serial:
          saltbridge.extracted: [name: {short_tmp}/serial, image: "{image}", source: /tool]
        {{% for name in "abc" %}}
        {{{{ name }}}}:
          saltbridge.extracted:
            - name: {short_tmp}/{{{{ name }}}}
            - image: {image}
            - source: /tool
            - parallel: True
        {{% endfor %}}
        mistyped:
          saltbridge.extracted: [name: {short_tmp}/d, image: "{image}", source: /tool, mdoe: 751]
        joined:
          cmd.run:
            - name: cat {short_tmp}/[abc]
            - onchanges: [saltbridge: a, saltbridge: b, saltbridge: c]
    """)
    assert run.changed == {"serial", "a", "b", "c", "joined"}
    assert run["joined"]["changes"]["stdout"] == "oneoneone"
    assert list(run.failed) == ["mistyped"]
    assert '"mdoe"' in run.failed["mistyped"] and '"mode"' in run.failed["mistyped"]
