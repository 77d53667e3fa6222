"""Builds small images. A layer is a list of entries, written to its archive in that order."""

import functools
import gzip
import hashlib
import io
import json
import platform
import posixpath
import tarfile
from pathlib import Path
from typing import NamedTuple

from rig.process import needs, run

OCI = "application/vnd.oci.image"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


class Entry(NamedTuple):
    header: tarfile.TarInfo
    content: bytes = b""


def entry(path, kind, content=b"", *, mode=0o755, uid=0, gid=0, mtime=0, target="", xattrs=None):
    """Any tar entry. `kind` is one of tarfile's types; `xattrs` maps names to bytes."""
    header = tarfile.TarInfo(path)
    header.type, header.size, header.linkname = kind, len(content), target
    header.mode, header.uid, header.gid, header.mtime = mode, uid, gid, mtime
    for name, value in (xattrs or {}).items():
        header.pax_headers[f"SCHILY.xattr.{name}"] = value.decode(errors="surrogateescape")
    return Entry(header, content)


def file(path, content=b"", **attributes):
    """A regular file, 0755 by default. `content` is bytes, text, or the Path of a file to copy."""
    if isinstance(content, Path):
        content = content.read_bytes()
    return entry(
        path, tarfile.REGTYPE, content.encode() if isinstance(content, str) else content, **attributes
    )


def directory(path, **attributes):
    return entry(path, tarfile.DIRTYPE, **attributes)


def symlink(path, target):
    return entry(path, tarfile.SYMTYPE, target=target, mode=0o777)


def hardlink(path, target, **attributes):
    return entry(path, tarfile.LNKTYPE, target=target, **attributes)


def whiteout(path):
    parent, name = posixpath.split(path)
    return file(posixpath.join(parent, f".wh.{name}"))


def opaque(path):
    return file(posixpath.join(path, ".wh..wh..opq"))


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Blob:
    def __init__(self, media_type, data):
        self.media_type, self.data, self.digest = media_type, data, digest_of(data)

    def descriptor(self, **extra):
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.data), **extra}


class Layer(Blob):
    """`entries` is a list, or a finished tar archive. `compression` is "gzip", "zstd" or None."""

    def __init__(self, entries, compression="gzip", level=1):
        self.tar = data = entries if isinstance(entries, bytes) else _tar(entries)
        if compression == "gzip":
            data = gzip.compress(data, level, mtime=0)
        elif compression == "zstd":
            data = run([needs("zstd", "apt-get install zstd"), f"-{level}"], input=data, text=False).stdout
        super().__init__(f"{OCI}.layer.v1.tar" + (f"+{compression}" if compression else ""), data)


class Manifest(Blob):
    """What a tag can point at: an image or an index."""

    def __init__(self, media_type, children, **fields):
        self.children = children
        super().__init__(media_type, _json({"schemaVersion": 2, "mediaType": media_type, **fields}))

    def blobs(self):
        """Yields everything that this refers to, and then itself."""
        for child in self.children:
            yield from child.blobs() if isinstance(child, Manifest) else [child]
        yield self

    def write_layout(self, folder, tag="latest"):
        """Adds this to an OCI layout, which is created if need be."""
        folder = Path(folder)
        (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for blob in self.blobs():
            (folder / "blobs" / blob.digest.replace(":", "/")).write_bytes(blob.data)
        index, name = folder / "index.json", {"org.opencontainers.image.ref.name": tag}
        others = json.loads(index.read_text())["manifests"] if index.exists() else []
        manifests = [other for other in others if other["annotations"] != name]
        manifests.append(self.descriptor(annotations=name))
        index.write_bytes(_json({"schemaVersion": 2, "manifests": manifests}))
        (folder / "oci-layout").write_bytes(_json({"imageLayoutVersion": "1.0.0"}))
        return folder


class Image(Manifest):
    """Layers come bottom first, each a Layer or a list of entries.

    Other keywords go into the image's configuration, as in Entrypoint=["/bin/sh"].
    """

    def __init__(self, *layers, architecture=ARCHITECTURE, variant=None, compression="gzip", **config):
        self.layers = [layer if isinstance(layer, Layer) else Layer(layer, compression) for layer in layers]
        self.platform = {"os": "linux", "architecture": architecture} | (
            {"variant": variant} if variant else {}
        )
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer.tar) for layer in self.layers]}
        self.config = Blob(
            f"{OCI}.config.v1+json", _json({**self.platform, "config": config, "rootfs": rootfs})
        )
        super().__init__(
            f"{OCI}.manifest.v1+json",
            [self.config, *self.layers],
            config=self.config.descriptor(),
            layers=[layer.descriptor() for layer in self.layers],
        )

    def archive(self, *references):
        """Returns what `docker save` would write."""
        config = self.config.digest.removeprefix("sha256:") + ".json"
        layers = {f"{number}/layer.tar": layer.tar for number, layer in enumerate(self.layers)}
        manifest = [{"Config": config, "RepoTags": references, "Layers": list(layers)}]
        members = {config: self.config.data, **layers, "manifest.json": _json(manifest)}
        return _tar(file(name, content) for name, content in members.items())

    def write_archive(self, path, *references):
        Path(path).write_bytes(self.archive(*references))
        return Path(path)


class Index(Manifest):
    """One image for each platform."""

    def __init__(self, *images):
        manifests = [image.descriptor(platform=image.platform) for image in images]
        super().__init__(f"{OCI}.index.v1+json", images, manifests=manifests)


@functools.cache
def busybox_layer():
    program = Path(needs("busybox", "apt-get install busybox-static"))
    applets = [name for name in run([program, "--list"]).stdout.split() if name != "busybox"]
    return Layer(
        [
            directory("bin"),
            directory("etc"),
            directory("tmp", mode=0o1777),
            file("bin/busybox", program),
            *(symlink(f"bin/{name}", "busybox") for name in applets),
        ]
    )


def busybox(*layers, **config):
    """An image with a shell and the usual tools, and `layers` on top."""
    return Image(busybox_layer(), *layers, **{"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], **config})


def pause():
    """An image that idles until it is told to stop."""
    return busybox(Entrypoint=["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"])


def _json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _tar(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for header, content in entries:
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()
