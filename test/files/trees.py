"""Views of a folder that can be compared."""

import hashlib
import stat


def sha256(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def contents(folder):
    """Maps each path below to its text, to "-> TARGET" for a link, or to None for a directory."""

    def describe(path):
        if path.is_symlink():
            return f"-> {path.readlink()}"
        return None if path.is_dir() else path.read_text()

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def stamps(folder):
    """Differs after any write at or below the folder."""
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in [folder, *folder.rglob("*")]}
