"""One error for all the ways in which a local model fails to load."""

from collections.abc import Iterator
from contextlib import contextmanager

from interlock.state.base.errors import ModelError


@contextmanager
def load_errors(subject: str, advice: str) -> Iterator[None]:
    """Turn any failure into a `ModelError` that names `subject` and ends with `advice`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModelError(
            f"Cannot load {subject}: the package {error.name} is not installed. Install Interlock "
            f"with the `local` extra (`interlock[local]`), or {advice}."
        ) from error
    # The native libraries share no base class narrower than this one.
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ModelError(f"Cannot load {subject}: {reason}. To use another, {advice}.") from error
