"""
Fetches and renders ``salt://`` sources, which the daemon cannot reach. Formulas use ``saltbridge``, not this.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}

log = logging.getLogger(__name__)

_SCHEME = "salt://"
_EXTENSIONS = (".yaml", ".yml", ".json")
_TEMPLATE_EXTENSIONS = (".j2", ".jinja")
_LOCATIONS = ("archive", "archive_hash")
_ALGORITHM_BY_DIGITS = {64: "sha256", 96: "sha384", 128: "sha512"}
# The arguments whose entries may have locations.
_LISTS = ("files", "tools")
_DEFAULT_LIST_CACHE_SECONDS = 20
_MOST_FETCHES = 3


class _MissingError(ValueError):
    code = "not_found"


class _UnsettledError(ValueError):
    code = "conflict"


def fetched(args: dict[str, Any], low: dict[str, Any]) -> dict[str, Any]:
    """
    Return the arguments with each ``salt://`` source replaced by its text. ``low`` is the calling state.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.apply_manifests  # which calls this
    """
    args = dict(args)
    saltenv = _environment(args.pop("saltenv", None), low)
    template = args.pop("template", None)
    variables = args.pop("defaults", None) or {}
    if not isinstance(variables, Mapping):
        raise ValueError('argument "defaults": want a map')
    # As text, it is the kubeconfig's context.
    if isinstance(args.get("context"), Mapping):
        variables = {**variables, **args.pop("context")}

    sources = args.get("source")
    if not isinstance(sources, (list, tuple)):
        sources = [sources]
    if not any(map(_is_served, sources)):
        if template:
            raise ValueError('argument "template": only salt:// sources are rendered, and there is none')
        return args

    for _ in range(_MOST_FETCHES):
        args["source"], folders = _fetch(sources, saltenv, template, variables)
        prunes = folders and __salt__["saltbridge_input.boolean"](args.get("prune"))
        if not prunes:
            return args
        if not _is_masterless():
            if not _may_remove(args):
                return args
            _outwait_masters_list()
        if all(folder.names() == names for folder, names in folders.items()):
            return args
    raise _UnsettledError("files keep coming and going in the source's folder; call again when they rest")


class _Folder(NamedTuple):
    prefix: str
    saltenv: str
    are_templates: bool

    def names(self) -> list[str]:
        """List its manifests as the master does. The minion's cache keeps files that were deleted."""
        if _is_masterless():
            import salt.fileserver  # too slow for the calls that name no folder

            salt.fileserver.Fileserver(__opts__).clear_file_list_cache({"saltenv": [self.saltenv]})
        return [
            name
            for name in sorted(__salt__["cp.list_master"](self.saltenv, self.prefix))
            if name.startswith(self.prefix) and _is_manifest(name[len(self.prefix) :], self.are_templates)
        ]


def _is_masterless() -> bool:
    return __opts__.get("file_client") == "local"


def _fetch(
    sources: Sequence[Any], saltenv: str, template: object, variables: Mapping[str, Any]
) -> tuple[list[Any], dict[_Folder, list[str]]]:
    """Return the sources as the daemon takes them, and the names that each folder had."""
    texts, folders = [], {}
    for source in sources:
        if not _is_served(source):
            texts.append(source)
            continue
        url, _, env = source.strip().partition("?saltenv=")
        env = env or saltenv
        if not url.endswith("/") and (path := __salt__["cp.cache_file"](url, env)):
            copies = {url: path}
        else:
            folder = _Folder(url[len(_SCHEME) :].strip("/") + "/", env, bool(template))
            folders[folder] = folder.names()
            copies = {_SCHEME + name: _copy(_SCHEME + name, env) for name in folders[folder]}
        if not copies:
            raise _MissingError(
                f"the environment {env} has no file {url}, and no such folder with YAML or JSON files"
            )
        for file, path in copies.items():
            text = _text(file, path)
            if template:
                text = _rendered(file, text, str(template), {"source": file, **variables}, env)
            texts.append({"file": file, "text": text})
    return texts, folders


def _may_remove(args: dict[str, Any]) -> bool:
    # The sources are rendered already, whatever default the pillar has.
    dry_run = __salt__["saltbridge.apply_manifests"](**args, template="", test=True)
    if dry_run["result"] is False:
        return bool(dry_run.get("code") != "bad_argument")
    return any(change["action"] in ("deleted", "released") for change in dry_run["changes"].values())


def _outwait_masters_list() -> None:
    """
    Return when the master's list of files is newer than this call.

    Salt serves a file's present text, but a cached list, which lacks a new file that objects have moved to.
    A minion can neither clear that cache nor see its age. Nor do the files' times tell, since they stay the
    same when a folder is moved into place.
    """
    seconds = float(__salt__["config.get"]("fileserver_list_cache_time", _DEFAULT_LIST_CACHE_SECONDS))
    log.info("saltbridge waits %g s for Salt's list of files to be renewed, before it prunes", seconds)
    time.sleep(seconds)


def cached(args: dict[str, Any], low: dict[str, Any]) -> dict[str, Any]:
    """
    Return the arguments with the minion's copy named beside each ``salt://`` archive and checksum file.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.extract  # which calls this
    """
    args = dict(args)
    saltenv = _environment(args.pop("saltenv", None), low)
    copies: dict[str, str] = {}

    def with_copy(source: str, wanted_hash: object) -> str:
        if source not in copies:
            url, _, named_env = source.strip().partition("?saltenv=")
            env = named_env or saltenv
            path = _copy_with_hash(url, env, wanted_hash) or __salt__["cp.cache_file"](url, env)
            if not path:
                raise _MissingError(f"the environment {env} has no file {url}")
            copies[source] = f"{url}?copy={quote(path)}"
        return copies[source]

    def located(entry: Any) -> Any:
        if isinstance(entry, (list, tuple)):
            return [located(item) for item in entry]
        if not isinstance(entry, Mapping):
            return entry
        wanted_hash = entry.get("archive_hash")
        served = {key: with_copy(entry[key], wanted_hash) for key in _LOCATIONS if _is_served(entry.get(key))}
        inner = {key: located(entry[key]) for key in _LISTS if key in entry}
        return {**entry, **served, **inner}

    return dict(located(args))


def _copy_with_hash(url: str, saltenv: str, wanted: object) -> str | None:
    """The master need not be asked about a copy that has the wanted hash."""
    digits = str(wanted).strip().lower().replace(":", "=").rpartition("=")[2]
    algorithm = _ALGORITHM_BY_DIGITS.get(len(digits))
    path = algorithm and __salt__["cp.is_cached"](url, saltenv)
    return str(path) if path and __salt__["file.get_hash"](path, algorithm) == digits else None


def _environment(named: object, low: dict[str, Any]) -> str:
    return str(named or low.get("saltenv") or low.get("__env__") or __opts__.get("saltenv") or "base")


def _is_served(source: object) -> bool:
    return isinstance(source, str) and source.strip().startswith(_SCHEME)


def _copy(url: str, saltenv: str) -> str:
    path: str = __salt__["cp.cache_file"](url, saltenv)
    if not path:
        raise ValueError(f"cannot fetch {url} from the environment {saltenv}; try again")
    return path


def _is_manifest(relative: str, are_templates: bool) -> bool:
    name = relative.lower()
    if are_templates and name.endswith(_TEMPLATE_EXTENSIONS):
        name = name.rpartition(".")[0]
    return name.endswith(_EXTENSIONS) and not any(part.startswith(".") for part in name.split("/"))


def _text(url: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{url} is not UTF-8; save it as that") from None
    except OSError as error:
        raise ValueError(f"cannot read the minion's copy of {url}: {error.strerror}") from None


def _rendered(url: str, text: str, template: str, variables: dict[str, Any], saltenv: str) -> str:
    """Render in memory, so that no pillar value reaches the disk."""
    import salt.exceptions  # too slow for the calls that need no template
    import salt.utils.templates

    render = salt.utils.templates.TEMPLATE_REGISTRY.get(template)
    if render is None:
        raise ValueError(f'argument "template": Salt has no template engine {template}; try jinja')
    try:
        result = render(
            text,
            from_str=True,
            to_str=True,
            context=variables,
            saltenv=saltenv,
            grains=__grains__,
            pillar=__pillar__,
            salt=__salt__,
            opts=__opts__,
        )
    except salt.exceptions.SaltRenderError as error:
        # The engine's own words quote the template, and maybe its values.
        place = f", line {error.line_num}" if error.line_num else ""
        raise ValueError(f"cannot render {url}{place}; the minion's log has the cause") from None
    if not result["result"]:
        raise ValueError(f"cannot render {url} with {template}")
    return str(result["data"])
