"""Our client for compatible servers: the forms that it sends, and odd replies that it reads."""

import asyncio
import json

import httpx2
import pytest
from langchain_core.messages import ChatMessage, HumanMessage, ToolMessage

from interlock.nodes.clients.models import replies
from interlock.nodes.clients.models.adapters import load_adapter, posting
from interlock.nodes.clients.models.adapters.chat_messages import as_sent
from interlock.nodes.clients.models.adapters.reply_limit import ReplyLimit
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.request import Output, Request

TEXT = {"type": "text", "text": "Look."}
CACHED_TEXT = TEXT | {"cache_control": {"type": "ephemeral"}}
URL = "https://images.invalid/a.png"
BY_URL = {"type": "image_url", "image_url": {"url": URL}}
INLINE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FILE = {"type": "file", "file": {"file_id": "file-1"}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "42"}
BOM = "\ufeff".encode()
DONE = b"data: [DONE]\n\n"


def completion(message=None, **fields):
    choice = {"message": {"content": "Café", **(message or {})}, "finish_reason": "stop"}
    return json.dumps({"choices": [choice], **fields}, ensure_ascii=False).encode()


def response(*parts, status=200, headers=None):
    """A response whose body is these bytes. An exception among them is raised, a function run."""

    async def body():
        for part in parts:
            if isinstance(part, Exception):
                raise part
            if callable(part):
                part()
            else:
                yield part

    return httpx2.Response(status, headers=headers, content=body())


def ask(*responses, streamed=False, api="compatible"):
    """The reply from a server that gives these responses in turn."""
    left = list(responses)
    endpoint = Endpoint(
        label="own:m",
        api=api,
        base_url="http://model.invalid/v1",
        outbound=httpx2.AsyncClient(transport=httpx2.MockTransport(lambda request: left.pop(0))),
        setting="the connection",
    )
    adapter = load_adapter(api).connect(endpoint, timeout_seconds=60, retries=len(left) - 1)
    output = None if streamed else Output("answer", {"type": "object"})
    request = Request(messages=[HumanMessage("Hi")], output=output)
    return asyncio.run(adapter.reply_to(request, {}, ReplyLimit(None)))


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that were to be waited before each retry, and were not."""
    asked = []
    sleep = asyncio.sleep

    async def note(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


@pytest.mark.parametrize(
    ("block", "sent"),
    [
        ("Look.", [TEXT]),
        (CACHED_TEXT | {"id": "lc_1"}, [CACHED_TEXT]),
        (BY_URL, [BY_URL]),
        ({"type": "image", "url": URL}, [BY_URL]),
        ({"type": "image", "source": {"type": "url", "url": URL}}, [BY_URL]),
        ({"type": "image", "base64": "AAAA", "mime_type": "image/png"}, [INLINE]),
        ({"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}, [INLINE]),
        (FILE, [FILE]),
        (TOOL_RESULT, [TOOL_RESULT]),
        ({"type": "thinking", "thinking": "Hm."}, []),
        ({"type": "tool_use", "id": "1", "name": "add", "input": {}}, []),
    ],
)
def test_each_form_of_block_is_sent_in_the_apis_form(block, sent):
    assert as_sent(HumanMessage([TEXT, block]), "system")["content"] == [TEXT, *sent]


def test_a_tools_result_is_sent_as_bare_text():
    assert as_sent(ToolMessage([CACHED_TEXT], tool_call_id="1"), "system")["content"] == [TEXT]


def test_text_stays_a_string_whatever_its_role():
    assert as_sent(ChatMessage("No.", role="critic"), "system") == {
        "role": "critic",
        "content": "No.",
    }


def test_a_reply_is_utf8_whichever_charset_it_names():
    headers = {"content-type": "application/json; charset=iso-8859-1"}
    assert ask(response(completion(), headers=headers)).text == "Café"


def test_a_byte_order_mark_costs_no_text():
    assert ask(response(BOM, completion())).text == "Café"
    event = b'data: {"choices": [{"delta": {"content": "First"}}]}\n\n'
    assert ask(response(BOM, event, DONE), streamed=True).text == "First"


def test_a_whole_reply_is_read_whatever_form_its_calls_and_reasoning_have():
    odd = {"tool_calls": [{"function": {"arguments": {}}}], "reasoning_details": ["Hm."]}
    assert ask(response(completion(odd))).text == "Café"


@pytest.mark.parametrize("usage", ["none", [1], {"prompt_tokens": "many"}, {"total_tokens": [7]}])
def test_usage_that_cannot_be_read_does_not_cost_the_answer(usage):
    reply = ask(response(completion(usage=usage)))
    assert (reply.text, replies.reported_tokens(reply)) == ("Café", None)


def test_counts_in_strings_are_added_as_numbers():
    reply = ask(response(completion(usage={"prompt_tokens": "5", "completion_tokens": "2"})))
    assert replies.reported_tokens(reply).output == 2


@pytest.mark.parametrize("choices", [{"text": "Hi"}, 3, [None]])
def test_choices_of_another_form_are_quoted(choices):
    with pytest.raises(ProviderError, match=r'no chat completion: \{"choices"'):
        ask(response(completion(choices=choices)))


def test_a_whole_reply_that_breaks_off_is_asked_for_again(pauses):
    reset = response(b'{"choi', httpx2.ReadError("reset"))
    garbled = response(b"not packed", headers={"content-encoding": "gzip"})
    assert ask(reset, garbled, response(completion())).text == "Café"


@pytest.mark.parametrize("headers", [{"retry-after": "7.5"}, {"retry-after-ms": "7500.0"}])
def test_a_pause_with_a_fraction_is_kept_to(headers, pauses):
    ask(response(status=429, headers=headers), response(completion()))
    assert pauses == [7.5]


def test_a_redirect_is_reported_as_a_wrong_address_without_its_query():
    moved = response(status=308, headers={"location": "https://model.invalid/v1?key=secret"})
    with pytest.raises(ProviderError, match=r"redirects to https://model\.invalid/v1$") as raised:
        ask(moved)
    assert raised.value.status is None  # with one, the advice is about the agent's settings


COMPLETED = {
    "type": "response.completed",
    "response": {"id": "resp_1", "model": "m", "status": "completed", "output": []},
}


@pytest.mark.parametrize(("api", "last"), [("compatible", {"choices": []}), ("openai", COMPLETED)])
def test_a_stream_is_read_to_its_end_so_that_its_connection_is_kept(api, last, monkeypatch):
    monkeypatch.setattr(posting, "_CLOSING_SECONDS", 60)
    read_out = []
    event = f"data: {json.dumps(last)}\n\n".encode()
    ask(response(event, DONE, DONE, lambda: read_out.append(True)), streamed=True, api=api)
    assert read_out
