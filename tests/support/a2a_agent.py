"""Somebody else's agent, built on the A2A SDK, on loopback."""

import asyncio
import socket
import threading

import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette


class Travel(AgentExecutor):
    """The message's first word chooses what it does."""

    def __init__(self):
        self.heard, self.cancelled = [], []

    async def execute(self, context, queue):
        self.heard.append(context)
        text = context.get_user_input()
        if text == "greet":
            return await queue.enqueue_event(new_text_message("Hello."))
        task = context.current_task or new_task_from_user_message(context.message)
        if not context.current_task:
            await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work()
        if text == "book":
            return await updater.requires_input(new_text_message("Which day?"))
        if text == "fail":
            return await updater.failed(new_text_message("No seats."))
        if text == "dawdle":
            await asyncio.sleep(60)
        for number, word in enumerate(["Booked ", "for ", text]):
            await updater.add_artifact([types.Part(text=word)], "ticket", append=number > 0)
        return await updater.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class SdkAgent:
    def __init__(self, binding="JSONRPC", version="1.0", *, streaming=True):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.executor = Travel()
        card = types.AgentCard(
            name="Travel",
            description="Books trips",
            version="1",
            capabilities=types.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[types.AgentSkill(id="book", name="book", description="Books", tags=["trips"])],
            supported_interfaces=[
                types.AgentInterface(
                    url=self.url, protocol_binding=binding, protocol_version=version
                )
            ],
        )
        handler = DefaultRequestHandler(self.executor, InMemoryTaskStore(), card)
        routes = [
            *create_agent_card_routes(card),
            *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
            *create_rest_routes(handler, enable_v0_3_compat=True),
        ]
        config = uvicorn.Config(Starlette(routes=routes), log_config=None, lifespan="off")
        self._server = uvicorn.Server(config)

    def __enter__(self):
        threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True).start()
        return self

    def __exit__(self, *_):
        """`should_exit` would end the streams of every later server in this process too."""
        self._server.config.limit_max_requests = self._server.limit_max_requests = 0
