"""Encrypts what a stored run holds that may be a secret, with a key beside the master's own."""

from __future__ import annotations

import base64
import contextlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.crypt
from salt.exceptions import SaltException

from .errors import RolloutError


class Cipher:
    """Threads can share this. The key is made when it is first needed."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts, self._key_file = opts, Path(opts["pki_dir"], "rollout.key")
        self._lock = threading.Lock()
        self._crypticle: Any = None

    def encrypt(self, value: Any) -> str:
        return base64.b64encode(self._keyed().dumps({"value": value})).decode()

    def decrypt(self, text: str) -> Any:
        try:
            return self._keyed().loads(base64.b64decode(text))["value"]
        except (SaltException, ValueError, KeyError):
            raise RolloutError(f"it was encrypted with another key than {self._key_file}") from None

    def _keyed(self) -> Any:
        with self._lock:
            if self._crypticle is None:
                try:
                    key = _read_or_make(self._key_file, salt.crypt.Crypticle.generate_key_string())
                except OSError as error:
                    raise RolloutError(f"cannot use {self._key_file}: {error.strerror}") from None
                self._crypticle = salt.crypt.Crypticle(self._opts, key)
        return self._crypticle


def _read_or_make(path: Path, text: str) -> str:
    if not path.exists():
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        # Unlike a rename, a link leaves the key of a process that was quicker.
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_text()
