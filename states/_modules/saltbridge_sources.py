"""
Fetches and renders ``salt://`` sources, which the daemon cannot reach. Formulas use ``saltbridge``, not this.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}

_SCHEME = "salt://"
_EXTENSIONS = (".yaml", ".yml", ".json")
_TEMPLATE_EXTENSIONS = (".j2", ".jinja")
_LOCATIONS = ("archive", "archive_hash")
# The arguments whose entries may have locations.
_LISTS = ("files", "tools")


class _MissingError(ValueError):
    code = "not_found"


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

    args["source"] = []
    for source in sources:
        if not _is_served(source):
            args["source"].append(source)
            continue
        for url, path, env in _files(source.strip(), saltenv, bool(template)):
            text = _text(url, path)
            if template:
                text = _rendered(url, text, str(template), {"source": url, **variables}, env)
            args["source"].append({"file": url, "text": text})
    return args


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

    def with_copy(source: str) -> str:
        if source not in copies:
            url, _, named_env = source.strip().partition("?saltenv=")
            path = __salt__["cp.cache_file"](url, named_env or saltenv)
            if not path:
                raise _MissingError(f"the environment {named_env or saltenv} has no file {url}")
            copies[source] = f"{url}?copy={quote(path)}"
        return copies[source]

    def located(entry: Any) -> Any:
        if isinstance(entry, (list, tuple)):
            return [located(item) for item in entry]
        if not isinstance(entry, Mapping):
            return entry
        served = {key: with_copy(entry[key]) for key in _LOCATIONS if _is_served(entry.get(key))}
        inner = {key: located(entry[key]) for key in _LISTS if key in entry}
        return {**entry, **served, **inner}

    return dict(located(args))


def _environment(named: object, low: dict[str, Any]) -> str:
    return str(named or low.get("saltenv") or low.get("__env__") or __opts__.get("saltenv") or "base")


def _is_served(source: object) -> bool:
    return isinstance(source, str) and source.strip().startswith(_SCHEME)


def _files(source: str, saltenv: str, are_templates: bool) -> list[tuple[str, str, str]]:
    """List the URL, the cached copy and the environment of a file, or of each manifest in a folder."""
    url, _, named_env = source.partition("?saltenv=")
    saltenv = named_env or saltenv
    if not url.endswith("/") and (path := __salt__["cp.cache_file"](url, saltenv)):
        return [(url, path, saltenv)]
    # The master's list, not the minion's cache, which keeps files that were deleted.
    folder = url[len(_SCHEME) :].strip("/") + "/"
    files = []
    for name in sorted(__salt__["cp.list_master"](saltenv, folder)):
        if name.startswith(folder) and _is_manifest(name[len(folder) :], are_templates):
            path = __salt__["cp.cache_file"](_SCHEME + name, saltenv)
            if not path:
                raise ValueError(f"cannot fetch {_SCHEME}{name} from the environment {saltenv}; try again")
            files.append((_SCHEME + name, path, saltenv))
    if not files:
        raise _MissingError(
            f"the environment {saltenv} has no file {url}, and no such folder with YAML or JSON files"
        )
    return files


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
