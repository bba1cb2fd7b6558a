"""What an A2A request holds, in our terms; and our errors, in A2A's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from a2a import types
from a2a.utils import errors as a2a_errors
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from interlock.state.base import errors
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text, check_storable
from interlock.state.stores.access.connections import ConnectionSpec
from interlock.state.stores.runs.push_configs import Webhook

log = logging.getLogger(__name__)

_MAX_ID = 200


@contextmanager
def translating(params: Message) -> Iterator[None]:
    try:
        validate_proto_required_fields(params)
        try:
            check_storable(MessageToDict(params))
        except ValueError as error:
            raise errors.InvalidError("", str(error)) from None
        yield
    except errors.NotFoundError as error:
        raise a2a_errors.TaskNotFoundError(str(error)) from None
    except errors.InvalidError as error:
        raise a2a_errors.InvalidParamsError(str(error)) from None
    except (errors.UnavailableError, errors.TooManyError) as error:
        raise a2a_errors.InternalError(str(error)) from None
    except errors.InterlockError as error:
        raise a2a_errors.UnsupportedOperationError(str(error)) from None
    except a2a_errors.A2AError:
        raise
    except Exception:
        log.exception("An A2A request failed")
        raise a2a_errors.InternalError("The server failed. Its log has the cause.") from None


def task_id_of(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise errors.NotFoundError(f"There is no task {text[:_MAX_ID]!r}.") from None


def thread_id_of(caller: Caller, context_id: str) -> UUID:
    """A context that the client named in its own way is private to the caller."""
    with suppress(ValueError):
        return UUID(context_id)
    return uuid5(NAMESPACE_URL, "interlock:context/" + as_text([caller.org, caller.id, context_id]))


def content_of(part: types.Part) -> Any:
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "data":
            return _whole_numbers(MessageToDict(part.data))
        case "raw" if part.media_type.startswith(("text/", "application/json")):
            return part.raw.decode(errors="replace").replace("\0", "\ufffd")
    raise a2a_errors.ContentTypeNotSupportedError(
        f"An agent takes text and JSON in the message itself, not {part.media_type or 'a file'}."
    )


def _whole_numbers(value: Any) -> Any:
    """Protobuf has only floats."""
    match value:
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case dict():
            return {key: _whole_numbers(item) for key, item in value.items()}
        case list():
            return [_whole_numbers(item) for item in value]
    return value


def text_of(message: types.Message) -> str:
    return "\n".join(as_text(content_of(part)) for part in message.parts)


def metadata_of(params: types.SendMessageRequest) -> dict[str, Any]:
    merged = MessageToDict(params.metadata) | MessageToDict(params.message.metadata)
    return dict(_whole_numbers(merged))


def webhook_of(config: types.TaskPushNotificationConfig, base_url: str, *, legacy: bool) -> Webhook:
    headers = {"X-A2A-Notification-Token": config.token} if config.token else {}
    if config.authentication.credentials:
        scheme = config.authentication.scheme or "Bearer"
        headers["Authorization"] = f"{scheme} {config.authentication.credentials}"
    if len(config.id) > _MAX_ID:
        raise errors.InvalidError("id", f"has at most {_MAX_ID} characters")
    checked = ConnectionSpec.parse({"kind": "http", "url": config.url, "headers": headers})
    name = config.id or str(uuid5(NAMESPACE_URL, config.url))
    return Webhook(name, checked.url, checked.headers, legacy, base_url)


def position_of(page_token: str) -> tuple[datetime, UUID]:
    at, _, task_id = page_token.partition("_")
    try:
        return datetime.fromisoformat(f"{at}Z"), UUID(task_id)
    except ValueError:
        raise errors.InvalidError("pageToken", "is not one from this server") from None
