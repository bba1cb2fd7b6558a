"""Lets each of a user's folders import its own modules, where several have the same names.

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
    display_names: dict[Path, str] = field(default_factory=dict)
    """The `__name__` of a file, where that is not the name that it is imported by."""

    @property
    def search_paths(self) -> list[str]:
        """The directories in which its modules are looked for, in order."""
        return [
            str(search_path)
            for search_path in (self.path / "src", self.path)
            if search_path.is_dir()
        ]

    def import_with_redirects(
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
        longer_name = self.redirects[top]
        module = builtins.__import__(longer_name + dot + rest, globals, locals, fromlist)
        return module if fromlist else sys.modules[longer_name]


# Like `sys.path`, this belongs to the process.
_folders: dict[Path, _Folder] = {}


def add_to_import_path(paths: Sequence[Path], root: Path) -> None:
    """Put these folders, and their `src`, on the import path. The last comes first."""
    folders = [_folders.setdefault(path, _Folder(path)) for path in paths]
    for folder in folders:
        for search_path in reversed(folder.search_paths):
            if search_path not in sys.path:
                sys.path.insert(0, search_path)
    for folder in folders:
        _redirect_hidden_modules(folder, root)


def import_unnamed_file(path: Path, root: Path) -> ModuleType:
    """Import a file that no name on the import path leads to.

    Checkpoints refer to its classes by a name made of its folder's and its own. If another file
    has that already, this one goes by its longer name.
    """
    folder = _folder_of(path)
    # A directory with a dot in its name cannot be a part of a module's name.
    if folder is None or "." in "".join(path.parent.relative_to(folder.path).parts):
        folder = _add_folder_around(path, root)
    parts = path.relative_to(folder.path).with_suffix("").parts
    name = ".".join([_package_of(folder, root), *(part.replace(".", "_") for part in parts)])
    if len(parts) > 1:
        name = name.removesuffix(".__init__")
    short_name = f"user_graphs_{path.parent.name}_{path.stem}".replace(".", "_")
    if short_name not in sys.modules:
        folder.display_names[path] = short_name
    importlib.import_module(name.rpartition(".")[0])
    if name not in sys.modules:
        loader = _RedirectingLoader(folder, name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        sys.modules[name] = importlib.util.module_from_spec(spec or ModuleSpec(name, loader))
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


class _RedirectingLoader(SourceFileLoader):
    """Runs a module with its folder's own `__import__`, which also serves its functions."""

    def __init__(self, folder: _Folder, name: str, path: str) -> None:
        super().__init__(name, path)
        self._folder = folder

    def exec_module(self, module: ModuleType) -> None:
        """Run the module's code, under its display name if it has one."""
        namespace = vars(module)
        namespace["__builtins__"] = vars(builtins) | {
            "__import__": self._folder.import_with_redirects
        }
        if display_name := self._folder.display_names.get(Path(self.path)):
            module.__name__ = display_name
            sys.modules[display_name] = module
        exec(self.get_code(self.name) or "", namespace)  # noqa: S102 (the operator's own file)


def _redirecting_finder(directory: str) -> FileFinder:
    """Return a finder whose modules use their folder's redirects. A hook for `sys.path_hooks`."""
    folder = _folder_of(Path(directory))
    if not (folder and folder.redirects and Path(directory).is_dir()):
        raise ImportError("Nothing is hidden here.")
    source: Any = partial(_RedirectingLoader, folder)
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
    """Give a longer name to each of the folder's modules that an ordinary import would miss."""
    for name in _module_names_in(folder.search_paths):
        try:
            found = importlib.util.find_spec(name)
        except ValueError:  # such as `__main__`
            continue
        if _is_hidden(PathFinder.find_spec(name, folder.search_paths), found):
            package = _package_of(folder, root)
            if PathFinder.find_spec(name, [str(folder.path / "src")]):
                package += ".src"
            folder.redirects[name] = f"{package}.{name}"
    if not folder.redirects:
        return
    if _redirecting_finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _redirecting_finder)
    # Finders that were made before the redirects would go on using the ordinary loader.
    for directory in list(sys.path_importer_cache):
        if _folder_of(Path(directory)) is folder:
            del sys.path_importer_cache[directory]


def _module_names_in(directories: Iterable[str]) -> set[str]:
    """Return the names that the files and subdirectories of these directories could import as."""
    entries = (entry for directory in directories for entry in Path(directory).glob("*"))
    names = {entry.stem for entry in entries if entry.suffix in {".py", ""}}
    return set(filter(str.isidentifier, names))


def _package_directories(spec: ModuleSpec | None) -> list[str]:
    """Return the directories that a package spans. A plain module has none."""
    return list(spec.submodule_search_locations or ()) if spec else []


def _is_outside_user_folders(spec: ModuleSpec) -> bool:
    """Whether a module is built in or installed, and so not the user's own."""
    paths = [spec.origin] if spec.origin else _package_directories(spec)
    return not paths or any(_folder_of(Path(path)) is None for path in paths)


def _is_hidden(own: ModuleSpec | None, found: ModuleSpec | None) -> bool:
    """Whether an ordinary import of a folder's `own` module finds another folder's, or nothing.

    What is installed, or belongs to the standard library, is never set aside.
    """
    if own is None or (found and _is_outside_user_folders(found)):
        return False
    directories = _package_directories(own)
    if found and (own.origin, directories) == (found.origin, _package_directories(found)):
        return False
    if own.origin is None and found and found.origin is None:
        # Directories without `__init__.py` merge into one package, so only their files can clash.
        return any(
            _is_hidden(
                PathFinder.find_spec(name, directories),
                PathFinder.find_spec(name, _package_directories(found)),
            )
            for name in _module_names_in(directories)
        )
    if own.origin is None and found:  # a directory of data is no module
        return any(any(Path(directory).rglob("*.py")) for directory in directories)
    return True


def _package_of(folder: _Folder, root: Path) -> str:
    """Return a name for the folder itself: the one that it has, or else a new one."""
    folder.package = (
        folder.package or _name_on_path(folder.path) or _register_package(folder.path, root)
    )
    return folder.package


def _name_on_path(path: Path) -> str | None:
    """Return the dotted name by which a directory can already be imported, if it has one."""
    for outer in path.parents:
        parts = path.relative_to(outer).parts
        if str(outer) not in sys.path or not all(map(str.isidentifier, parts)):
            continue
        spec = importlib.util.find_spec(parts[0])
        for part in parts[1:]:
            spec = PathFinder.find_spec(part, _package_directories(spec))
        if _package_directories(spec) == [str(path)]:
            return ".".join(parts)
    return None


def _register_package(path: Path, root: Path) -> str:
    """Make a directory importable as a package under a new name, and return that name.

    Checkpoints hold the name, so it depends only on the path from the config to the directory.
    """
    relative_path = os.path.relpath(path, root)
    readable = re.sub(r"\W", "_", Path(relative_path).name)
    digest = hashlib.sha256(relative_path.encode()).hexdigest()[:8]
    name = f"user_folder_{readable}_{digest}"
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(path)]
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return name
