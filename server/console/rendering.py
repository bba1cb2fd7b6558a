"""Templates and assets, and the headers that keep a page from loading or running anything else."""

import hashlib
import posixpath
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from litestar import Request, Response

from interlock.server.web.cookies import root_of
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError

SECTIONS = ("inbox", "chat", "agents", "projects", "workspaces", "activity")

_HERE = Path(__file__).parent
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_IMPORT = re.compile(r' from "(\.[^"]+\.js)";$', re.MULTILINE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Site:
    def __init__(self) -> None:
        folder = _HERE / "assets"
        found = sorted(path for path in folder.rglob("*") if path.suffix in _MEDIA_TYPES)
        self._assets = {f"/{path.relative_to(folder).as_posix()}": path for path in found}
        self._version = hashlib.sha256(b"".join(map(Path.read_bytes, found))).hexdigest()[:12]
        self._templates = Environment(
            loader=FileSystemLoader(_HERE / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._modules = {section: self._imports(section) for section in SECTIONS}

    def _imports(self, section: str) -> list[str]:
        """All that a page imports, so that a browser fetches them at once and not in turn."""
        found = ["/main.js", f"/pages/{section}.js"]
        for name in found:
            for relative in _IMPORT.findall(self._assets[name].read_text("utf-8")):
                imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), relative))
                found += [imported] * (imported not in found)
        return found

    def asset(self, version: str, name: str) -> Response[bytes]:
        """During a deploy, another server's page may ask for a version that this one lacks."""
        if not (path := self._assets.get(name)):
            raise NotFoundError(f"The console has no file {name}.")
        kept = {"Cache-Control": "max-age=31536000, immutable"} if version == self._version else {}
        media_type = _MEDIA_TYPES[path.suffix]
        return Response(path.read_bytes(), media_type=media_type, headers=_HEADERS | kept)

    def page(
        self, request: Request[Any, Any, Any], template: str, status: int = 200, **values: Any
    ) -> Response[str]:
        caller: Caller | None = request.scope.get("user")
        text = self._templates.get_template(template).render(
            root=root_of(request),
            here=request.scope["path"].strip("/"),
            assets=f"assets/{self._version}",
            sections=SECTIONS,
            modules=self._modules,
            caller=caller,
            **values,
        )
        return Response(text, status_code=status, media_type="text/html", headers=_HEADERS)


def site_of(request: Request[Any, Any, Any]) -> Site:
    site: Site = request.app.state.site
    return site
