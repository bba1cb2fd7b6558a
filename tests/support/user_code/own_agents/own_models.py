"""A graph that builds a model and calls it in the way that its message, a JSON object, names."""

import asyncio
import json

from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableParallel
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel, ValidationError


class Poem(BaseModel):
    text: str


async def at_once(model):
    replies = await asyncio.gather(*(model.ainvoke("Go") for _ in range(3)), return_exceptions=True)
    return [getattr(reply, "text", type(reply).__name__) for reply in replies]


async def batch(model):
    result = await model.agenerate([[HumanMessage("Go")]] * 3)
    return [reply.text for [reply] in result.generations]


async def in_threads(model):
    return [reply.text for reply in await asyncio.to_thread(model.batch, ["Go"] * 3)]


async def blocking_batch(model):
    return [reply.text for reply in model.batch(["Go"] * 2)]


async def blocking_branches(model):
    chunks = RunnableParallel(a=model, b=model).stream("Go")
    return [part.text for chunk in chunks for part in chunk.values() if part.text]


async def cached(model):
    model = model.bound.model_copy(update={"cache": InMemoryCache()})
    return [(await model.ainvoke("Go")).text for _ in range(2)]


async def stream(model):
    return ["".join([chunk.text async for chunk in model.astream("Go")])]


async def stream_in_thread(model):
    return [await asyncio.to_thread(lambda: "".join(chunk.text for chunk in model.stream("Go")))]


async def within_stream(model):
    return [(await model.ainvoke("Go")).text async for chunk in model.astream("Go") if chunk.text]


async def within_chain(model):
    texts = (model | StrOutputParser()).astream("Go")
    return [(await model.ainvoke("Go")).text async for text in texts if text]


async def text_batch(_):
    return await FakeListLLM(responses=["Inner."]).abatch(["Go", "Go"])


async def structured(model):
    return [(await model.with_structured_output(Poem).ainvoke("Go")).text]


async def invalid(model):
    try:
        return await structured(model)
    except ValidationError:
        return ["Invalid."]


async def retried(model):
    return [(await model.with_retry(wait_exponential_jitter=False).ainvoke("Go")).text]


async def ask(state):
    order = json.loads(state["messages"][-1].text)
    model = init_chat_model(**order["model"]).bind(**order.get("bind", {}))
    if order["how"] == "plainly":
        return {"messages": [await model.ainvoke("Go")]}
    return {"messages": [("ai", json.dumps(await globals()[order["how"]](model)))]}


asking = StateGraph(MessagesState).add_node(ask).set_entry_point("ask")
