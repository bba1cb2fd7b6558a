"""The part of a tool agent's spec that takes tools from a connection's OpenAPI document."""

from typing import Self

from pydantic import Field, model_validator

from interlock.state.base.json_data import Strict
from interlock.state.base.json_sizes import MAX_BYTES


class OpenApiSource(Strict):
    """A connection with an OpenAPI document, and those of its operations that an agent may call."""

    connection: str = Field(pattern=r"^[a-z0-9_-]{1,64}$")
    operations: list[str] | None = Field(default=None, min_length=1)
    """By operationId. None: all of them."""
    unattended: list[str] = []
    """Writes that do not wait for the agent's approval. Policies still judge them."""
    read_only: list[str] = []
    """Operations that change nothing, though their method is not GET or HEAD."""
    idempotent: list[str] = []
    """Operations that are safe to repeat, though their method is POST or PATCH."""
    timeout_seconds: float = Field(default=30, gt=0, le=3600)
    max_response_bytes: int = Field(default=1_000_000, ge=1, le=MAX_BYTES)

    @property
    def names_by_field(self) -> dict[str, list[str]]:
        """Each list of operations, by the name of its field."""
        return {
            "operations": self.operations or [],
            "unattended": self.unattended,
            "read_only": self.read_only,
            "idempotent": self.idempotent,
        }

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        """Refuse a name in another list that is not in `operations`."""
        for field, names in self.names_by_field.items():
            if self.operations and (unlisted := set(names) - set(self.operations)):
                raise ValueError(f"{field} names {min(unlisted)!r}, which is not in its operations")
        return self
