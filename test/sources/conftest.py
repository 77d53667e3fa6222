import contextlib

import pytest

from rig.cosign import Signer
from rig.daemon import Daemon
from rig.netns import Namespace
from rig.process import needs, scratch


@pytest.fixture(scope="session")
def make_daemon(netns, docker, containerd):
    """Starts a daemon that knows both runtimes, and ends it with the session."""
    with contextlib.ExitStack() as stack:

        def make(prefix=netns.prefix, env=None, **config):
            folder = stack.enter_context(scratch())
            config = {
                "docker_host": docker.host,
                "containerd_address": containerd.address,
                "registry_cert_dirs": [folder / "certs.d"],
                **config,
            }
            return stack.enter_context(Daemon(folder, config, prefix, env))

        yield make


@pytest.fixture(scope="session")
def host(make_daemon):
    return make_daemon()


@pytest.fixture(scope="session")
def unprivileged(make_daemon, netns):
    """A daemon that cannot mount, and so reads a runtime's layers as tar streams."""
    setpriv = needs("setpriv", "apt-get install util-linux")
    return make_daemon([*netns.prefix, setpriv, "--bounding-set", "-sys_admin", "--inh-caps", "-sys_admin"])


@pytest.fixture(scope="session")
def cut_off(make_daemon):
    """A daemon that reaches the runtimes, but none of the registries that they reach."""
    with Namespace() as empty:
        yield make_daemon(empty.prefix)


@pytest.fixture(scope="session")
def ours(netns, tmp_path_factory):
    return Signer(netns, tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def theirs(netns, tmp_path_factory):
    return Signer(netns, tmp_path_factory.mktemp("theirs"))


@pytest.fixture(params=["docker", "containerd"])
def runtime(request):
    return request.param
