"""Files from the Hugging Face hub, through its standard client and cache."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interlock.state.base.errors import ModelError


def is_repo(name: str) -> bool:
    """Return whether `name` has the form `owner/model`."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def list_files(repo: str) -> list[str]:
    """Return the paths of a repo's files."""
    with _hub_errors(repo):
        from huggingface_hub import model_info

        # list_repo_files retries an unreachable hub for over 20 seconds; this fails at once.
        return [file.rfilename for file in model_info(repo, timeout=30).siblings or []]


def download(repo: str, file: str, into: Path | None = None) -> Path:
    """Fetch one file into a folder, or else the hub's cache, with a progress bar on stderr."""
    with _hub_errors(repo):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repo, file, local_dir=into))


def cached(repo: str, file: str) -> Path | None:
    """Find a file in the hub's cache without making a request."""
    with _hub_errors(repo):
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(repo, file)
        return Path(path) if isinstance(path, str) else None


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    """Turn the hub client's errors into ModelError, and switch its telemetry off."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from httpx2 import HTTPError
    from huggingface_hub import constants, errors

    # The client reads the variable once, and a user's graph may have imported it already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    except errors.GatedRepoError as error:
        raise ModelError(f"{repo} is gated; accept its terms and set HF_TOKEN") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(f"the hub has no model {repo} (a private one needs HF_TOKEN)") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        raise ModelError(f"the hub answered {status} when asked for {repo}") from error
    except (HTTPError, errors.LocalEntryNotFoundError, ConnectionError) as error:
        raise ModelError(f"the hub at {constants.ENDPOINT} cannot be reached ({error})") from error
