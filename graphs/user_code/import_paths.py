"""Lets each of a project's folders import its own modules, where several have the same names.

Python keeps one module for each name, so of `a/utils.py` and `b/utils.py` both folders would get
the same. In a folder whose module is hidden like that, `import utils` is redirected to a longer
name that only its own file has. A folder with nothing hidden is imported as usual.
"""

import builtins
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


@dataclass
class _Folder:
    """The config's folder, a dependency, or the folder of a file that lies outside those."""

    path: Path
    package: str = ""
    """A name under which the folder itself can be imported. Set when it is first needed."""
    redirects: dict[str, str] = field(default_factory=dict)
    """The longer name of each hidden module, by the name that the folder's code uses."""
    shown_as: dict[Path, str] = field(default_factory=dict)
    """The `__name__` of a file, where that is not the name that it is imported by."""

    @property
    def places(self) -> list[str]:
        """Where its modules are looked for, in order."""
        return [str(place) for place in (self.path / "src", self.path) if place.is_dir()]

    def import_own(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for `__import__` in the folder's modules."""
        top, dot, rest = name.partition(".")
        if level or top not in self.redirects:
            return builtins.__import__(name, globals, locals, fromlist, level)
        own = self.redirects[top]
        module = builtins.__import__(own + dot + rest, globals, locals, fromlist)
        return module if fromlist else sys.modules[own]


# Like `sys.path`, this belongs to the process.
_folders: dict[Path, _Folder] = {}


def add_to_import_path(paths: Sequence[Path], root: Path) -> None:
    """Put these folders, and their `src`, on the import path. The last comes first."""
    folders = [_folders.setdefault(path, _Folder(path)) for path in paths]
    for folder in folders:
        for place in reversed(folder.places):
            if place not in sys.path:
                sys.path.insert(0, place)
    for folder in folders:
        _redirect_hidden_modules(folder, root)


def import_unnamed_file(path: Path, root: Path) -> ModuleType:
    """Import a file that no name on the import path leads to.

    Checkpoints refer to its classes by a name made of its folder's and its own. If another file
    has that already, this one goes by its longer name.
    """
    folder = _folder_of(path)
    if folder is None or "." in "".join(path.parent.relative_to(folder.path).parts):
        folder = _add_folder_around(path, root)
    parts = path.relative_to(folder.path).with_suffix("").parts
    name = ".".join([_package_of(folder, root), *(part.replace(".", "_") for part in parts)])
    name = name.removesuffix(".__init__") if len(parts) > 1 else name
    short = f"user_graphs_{path.parent.name}_{path.stem}".replace(".", "_")
    if short not in sys.modules:
        folder.shown_as[path] = short
    importlib.import_module(name.rpartition(".")[0])
    if name not in sys.modules:
        loader = _Loader(folder, name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        sys.modules[name] = importlib.util.module_from_spec(spec or ModuleSpec(name, loader))
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


class _Loader(SourceFileLoader):
    """Runs a module with its folder's own `__import__`, which also serves its functions."""

    def __init__(self, folder: _Folder, name: str, path: str) -> None:
        super().__init__(name, path)
        self._folder = folder

    def exec_module(self, module: ModuleType) -> None:
        namespace = vars(module)
        namespace["__builtins__"] = vars(builtins) | {"__import__": self._folder.import_own}
        if shown := self._folder.shown_as.get(Path(self.path)):
            module.__name__ = shown
            sys.modules[shown] = module
        exec(self.get_code(self.name) or "", namespace)  # noqa: S102 (the operator's own file)


def _finder_in(directory: str) -> FileFinder:
    """Find modules as usual, but with our loader. This is a hook for `sys.path_hooks`."""
    folder = _folder_of(Path(directory))
    if not (folder and folder.redirects and Path(directory).is_dir()):
        raise ImportError("Nothing is hidden here.")
    source: Any = partial(_Loader, folder)
    return FileFinder(
        directory,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (source, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _folder_of(path: Path) -> _Folder | None:
    """Return the innermost folder around a path. A virtual environment is no part of one."""
    for parent in (path, *path.parents):
        if parent in _folders:
            return _folders[parent]
        if parent.name == "site-packages":
            break
    return None


def _add_folder_around(file: Path, root: Path) -> _Folder:
    """Add the folder that holds the file's package, without putting it on the import path."""
    path = file.parent
    while (path / "__init__.py").is_file() and path.name.isidentifier():
        path = path.parent
    if path.name == "src":
        path = path.parent
    folder = _folders.setdefault(path, _Folder(path))
    _redirect_hidden_modules(folder, root)
    return folder


def _redirect_hidden_modules(folder: _Folder, root: Path) -> None:
    for name in _names_in(folder.places):
        try:
            found = importlib.util.find_spec(name)
        except ValueError:  # such as `__main__`
            continue
        if _is_hidden(PathFinder.find_spec(name, folder.places), found):
            in_src = PathFinder.find_spec(name, [str(folder.path / "src")])
            folder.redirects[name] = f"{_package_of(folder, root)}{'.src' * bool(in_src)}.{name}"
    if not folder.redirects:
        return
    if _finder_in not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder_in)
    for directory in list(sys.path_importer_cache):
        if _folder_of(Path(directory)) is folder:
            del sys.path_importer_cache[directory]


def _names_in(directories: Iterable[str]) -> set[str]:
    entries = (entry for directory in directories for entry in Path(directory).glob("*"))
    names = {each.stem for each in entries if each.suffix == ".py" or not each.suffix}
    return set(filter(str.isidentifier, names))


def _directories(spec: ModuleSpec | None) -> list[str]:
    return list(spec.submodule_search_locations or ()) if spec else []


def _lies_outside_project(spec: ModuleSpec) -> bool:
    paths = [spec.origin] if spec.origin else _directories(spec)
    return not paths or any(_folder_of(Path(path)) is None for path in paths)


def _is_hidden(own: ModuleSpec | None, found: ModuleSpec | None) -> bool:
    """Whether an ordinary import of a folder's `own` module finds another folder's, or nothing.

    What is installed, or belongs to the standard library, is never set aside.
    """
    if own is None or (found and _lies_outside_project(found)):
        return False
    directories = _directories(own)
    if found and (own.origin, directories) == (found.origin, _directories(found)):
        return False
    if own.origin is None and found and found.origin is None:
        # Directories without `__init__.py` merge into one package, so only their files can clash.
        return any(
            _is_hidden(
                PathFinder.find_spec(name, directories),
                PathFinder.find_spec(name, _directories(found)),
            )
            for name in _names_in(directories)
        )
    if own.origin is None and found:  # a directory of data is no module
        return any(any(Path(each).rglob("*.py")) for each in directories)
    return True


def _package_of(folder: _Folder, root: Path) -> str:
    """Return a name for the folder itself: the one that it has, or else a new one."""
    folder.package = folder.package or _name_on_path(folder.path) or _new_package(folder.path, root)
    return folder.package


def _name_on_path(path: Path) -> str | None:
    for outer in path.parents:
        parts = path.relative_to(outer).parts
        if str(outer) not in sys.path or not all(map(str.isidentifier, parts)):
            continue
        spec = importlib.util.find_spec(parts[0])
        for part in parts[1:]:
            spec = PathFinder.find_spec(part, _directories(spec))
        if _directories(spec) == [str(path)]:
            return ".".join(parts)
    return None


def _new_package(path: Path, root: Path) -> str:
    """Checkpoints hold this name, so it depends only on the way from the config to the folder."""
    way = os.path.relpath(path, root)
    readable = re.sub(r"\W", "_", Path(way).name)
    name = f"user_folder_{readable}_{hashlib.sha256(way.encode()).hexdigest()[:8]}"
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(path)]
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return name
