"""The model that an OpenAI key alone selects is one that OpenAI will go on serving."""

import inspect
from typing import get_args

import pytest
from langchain_openai import ChatOpenAI
from openai.types.shared import chat_model
from support.api import Org

from interlock.server.testing import Server


@pytest.fixture(scope="module")
def default(tmp_path_factory, _interlock_model):
    """The model that a server asks for when it has only a key."""
    model = _interlock_model
    env = {"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": model.url, "INTERLOCK_EMBEDDINGS": "none"}
    with Server(tmp_path_factory.mktemp("default"), env=env) as server:
        admin = Org(server).admin
        admin.save("helper", type="context")
        model.say("Hello.")
        assert admin.say("helper", "Hi")["content"] == "Hello."
    name = model.requests[0]["model"]
    model.check()
    return name


def test_the_sdk_knows_it_and_has_it_on_no_shutdown_list(default):
    assert default in get_args(chat_model.ChatModel)
    _, _, deprecated = inspect.getsource(chat_model).partition("Deprecated values:")
    assert '"gpt-4o-mini"' in deprecated, "the SDK has moved its lists"
    assert f'"{default}"' not in deprecated


def test_it_takes_tools_and_a_temperature_without_further_settings(default):
    profile = ChatOpenAI(model=default, api_key="key").profile
    assert profile["tool_calling"] and profile["temperature"]
    assert profile.get("reasoning_effort_default", "none") == "none"
