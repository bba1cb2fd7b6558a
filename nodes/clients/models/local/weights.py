"""From a chat model's name to a GGUF file on this disk."""

import os
import re
import shutil
import sys
from pathlib import Path

from interlock.nodes.clients.models.local import hub
from interlock.state.base.errors import ModelError

# Best first. Q4_K_M leads because a repo of GGUF files usually holds a large model.
_QUANTISATIONS = ("q4_k_m", "q8_0", "q5_k_m", "q6_k", "q4_0")
_CONFIG_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def find_gguf(name: str, cache_dir: Path) -> Path:
    """Return the model's file, first downloading and converting it if the cache lacks it."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    repo, file = _split_name(name)
    target = cache_dir / f"{name.removesuffix('.gguf').replace('/', '--')}.gguf"
    if target.is_file():
        return target

    from filelock import FileLock

    cache_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.is_file():
            # The folder outlives a failure, so that a retry keeps the files that did arrive.
            scratch = target.with_suffix(".partial")
            _publish(_fetch(repo, file, scratch), target)
            shutil.rmtree(scratch, ignore_errors=True)
    return target


def _split_name(name: str) -> tuple[str, str | None]:
    """Return the repo of a name on the hub, and the file in it if the name has one."""
    parts = name.split("/")
    repo = "/".join(parts[:2])
    file = "/".join(parts[2:])
    if not hub.is_repo(repo) or repo.endswith(".gguf") or (file and not file.endswith(".gguf")):
        raise ModelError(
            "there is no such file, and a name on the hub looks like owner/model or "
            "owner/model/file.gguf"
        )
    return repo, file or None


def _fetch(repo: str, file: str | None, scratch: Path) -> Path:
    """Return a GGUF file in `scratch`: the repo's own, or else one made from its weights."""
    files = hub.list_files(repo)
    # Projectors and the parts of a split model are GGUF files, but none is a whole model.
    whole_models = [
        name
        for name in files
        if name.endswith(".gguf") and not re.search(r"mmproj|-\d+-of-\d+\.", name)
    ]
    if file is not None and file not in whole_models:
        raise ModelError(
            f"{repo} has no whole model {file}; it has {', '.join(whole_models) or 'none'}"
        )
    if whole_models:
        return hub.download(repo, file or min(whole_models, key=_preference), scratch)

    shards = [name for name in files if re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name)]
    if not shards or "config.json" not in files:
        raise ModelError(f"{repo} holds neither a single-file GGUF model nor safetensors weights")

    from interlock.nodes.clients.models.local import convert

    for config_file in _CONFIG_FILES:
        if config_file in files:
            hub.download(repo, config_file, scratch)
    # A refusal should come before gigabytes of weights do.
    convert.check_supported(scratch)
    print(f"Downloading and converting {repo}. This happens once.", file=sys.stderr)
    converted = scratch / "converted.gguf"
    convert.to_gguf(scratch, [hub.download(repo, shard, scratch) for shard in shards], converted)
    return converted


def _preference(file: str) -> tuple[int, str]:
    """Return a sort key that puts the preferred quantisation first."""
    ranks = (rank for rank, kind in enumerate(_QUANTISATIONS) if kind in file.lower())
    return next(ranks, len(_QUANTISATIONS)), file


def _publish(finished: Path, target: Path) -> None:
    """Move a finished file to its final name, once it is safely on disk."""
    # Without the sync, a power cut can leave the final name on a hollow file.
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    finished.replace(target)
