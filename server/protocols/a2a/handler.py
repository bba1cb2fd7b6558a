"""A2A's methods for one caller and one agent. The tasks are ours, so any server can answer."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import UTC
from typing import Any
from uuid import UUID, uuid5

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors as a2a_errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from interlock.server.core import Core
from interlock.server.protocols.a2a import reading
from interlock.server.protocols.a2a.reading import translating
from interlock.server.protocols.a2a.streams import events, proto_task
from interlock.server.runs.cancel import cancel_task
from interlock.server.runs.votes import decide
from interlock.server.tasks.a2a_view import CONTEXT_KEY, MESSAGE_KEY, STATES, context_id
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.follow import wait_until_settled
from interlock.server.tasks.lookup import latest_run_of
from interlock.server.tasks.notices import pending_approvals_of, question_of
from interlock.server.tasks.start import TaskRequest, start_task
from interlock.server.web.mounting import iterate_in_own_task
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_data import as_text
from interlock.state.base.yes_or_no import SHOWN_KEY
from interlock.state.records.runs import Run
from interlock.state.specs.policy import Decision
from interlock.state.stores.reports import task_lists
from interlock.state.stores.runs import push_configs, runs
from interlock.state.stores.runs.push_configs import PushConfig, Webhook

Context = ServerCallContext
Config = types.TaskPushNotificationConfig

_TASK_FIELDS: tuple[str, ...] = ("mode", "action", "payload")
_LIVE = ("running", "input_required")


@dataclass
class AgentHandler(RequestHandler):
    core: Core
    caller: Caller
    org: str
    agent: str
    base_url: str

    async def _find(self, task_id: str) -> Run:
        wanted = reading.task_id_of(task_id)
        return await latest_run_of(self.core, self.caller, self.agent, wanted)

    async def _shown(self, task: Task) -> types.Task:
        return await proto_task(self.core, task, self.base_url)

    async def _take(self, params: types.SendMessageRequest, context: Context) -> Run:
        validate_history_length(params.configuration)
        wanted = params.configuration.task_push_notification_config
        webhook = await self._webhook(wanted, context) if wanted.url else None
        run = await (self._answer(params) if params.message.task_id else self._new(params))
        if webhook:
            await self._save(run, webhook)
        return run

    async def _new(self, params: types.SendMessageRequest) -> Run:
        context = params.message.context_id
        thread_id = reading.thread_id_of(self.caller, context) if context else None
        return await self._start(self._request(params, thread_id, {CONTEXT_KEY: context}))

    def _request(
        self, params: types.SendMessageRequest, thread_id: UUID | None, metadata: dict[str, Any]
    ) -> TaskRequest:
        message, text = params.message, reading.text_of(params.message)
        given = reading.metadata_of(params)
        asked = {name: given.pop(name) for name in _TASK_FIELDS if name in given}
        if thread_id:  # then the same message again is the same task
            asked["conversation_id"] = thread_id
            same = as_text([self.agent, message.message_id, text, asked])
            asked["task_id"] = uuid5(thread_id, same)
        if "currentSubAgent" in given:
            given["current_sub_agent"] = given.pop("currentSubAgent")
        metadata = given | metadata | {MESSAGE_KEY: message.message_id}
        return TaskRequest.parse({**asked, "message": text, "metadata": metadata})

    async def _start(self, request: TaskRequest) -> Run:
        return await start_task(self.core, self.caller, self.org, self.agent, request)

    async def _answer(self, params: types.SendMessageRequest) -> Run:
        """Answer the task's question with the message, or else say it in the task's conversation.

        There a plain yes or no settles this task's confirmation, and no other task's. It is no
        vote on anything else, since a model may have written it.
        """
        message = params.message
        run = await self._find(message.task_id)
        context = context_id((await runs.of_task(self.core.db, run.task_id) or [run])[0])
        if message.context_id not in {"", context}:
            raise InvalidError("message.contextId", f"is not that of the task {run.task_id}")
        task = await describe_task(self.core, run)
        metadata = {CONTEXT_KEY: context, SHOWN_KEY: list(map(str, task.approvals))}
        request = self._request(params, run.thread_id, metadata)
        if request.task_id and await runs.task_with_id(self.core.db, request.task_id):
            return await self._start(request)
        if task.status != "input_required":
            raise ConflictError(
                f"The task {run.task_id} is {task.status} and asks nothing. Send the message "
                "without a taskId to start another."
            )
        pending = await pending_approvals_of(self.core, task)
        if not pending or question_of(pending[0]) is None:
            return await self._start(request)
        first, *more = map(reading.content_of, message.parts)
        as_data = isinstance(first, dict) and not more
        given = {"args": first} if as_data else {"message": reading.text_of(message)}
        answer = Decision.parse({"type": "respond", **given})
        await decide(self.core, self.caller, pending[0].id, answer)
        return await self._find(message.task_id)

    async def on_message_send(
        self, params: types.SendMessageRequest, context: Context
    ) -> types.Task:
        with translating(params):
            run = await self._take(params, context)
            read = describe_task if params.configuration.return_immediately else wait_until_settled
            shown = await self._shown(await read(self.core, run, self.caller))
            return apply_history_length(shown, params.configuration)

    def on_message_send_stream(
        self, params: types.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event]:
        async def stream() -> AsyncGenerator[Event]:
            with translating(params):
                task = await describe_task(
                    self.core, await self._take(params, context), self.caller
                )
                # However soon it ended, its answer and its last status come as updates.
                unsaid: dict[str, Any] = {"content": None, "error": None, "approvals": []}
                task = task.model_copy(update={"status": "running", **unsaid})
                shown = await self._shown(task)
                yield apply_history_length(shown, params.configuration)
                async for event in self._events(task, shown, past_pauses=False):
                    yield event

        return iterate_in_own_task(stream())

    def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event]:
        async def stream() -> AsyncGenerator[Event]:
            with translating(params):
                task = await describe_task(self.core, await self._find(params.id), self.caller)
                if task.status not in _LIVE:
                    raise ConflictError(
                        f"The task {task.task_id} is {task.status}. Get it instead."
                    )
                shown = await self._shown(task)
                yield shown
                async for event in self._events(task, shown, past_pauses=True):
                    yield event

        return iterate_in_own_task(stream())

    def _events(self, task: Task, shown: types.Task, *, past_pauses: bool) -> AsyncGenerator[Event]:
        return events(self.core, self.caller, task, shown, self.base_url, past_pauses=past_pauses)

    async def on_get_task(self, params: types.GetTaskRequest, context: Context) -> types.Task:
        with translating(params):
            validate_history_length(params)
            task = await describe_task(self.core, await self._find(params.id), self.caller)
            return apply_history_length(await self._shown(task), params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: Context) -> types.Task:
        with translating(params):
            await cancel_task(self.core, self.caller, await self._find(params.id))
            task = await wait_until_settled(self.core, await self._find(params.id), self.caller)
            if task.status != "cancelled":
                raise a2a_errors.TaskNotCancelableError(f"The task {params.id} is {task.status}.")
            return await self._shown(task)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: Context
    ) -> types.ListTasksResponse:
        with translating(params):
            size = (
                params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            )
            validate_page_size(size)
            validate_history_length(params)
            before = reading.position_of(params.page_token) if params.page_token else None
            found, total = await task_lists.search(
                self.core.db, self.caller, self._filter(params), before=before, limit=size + 1
            )
            response = types.ListTasksResponse(page_size=size, total_size=total)
            for run in found[:size]:
                shown = await self._shown(await describe_task(self.core, run, self.caller))
                response.tasks.append(apply_history_length(shown, params))
            if len(found) > size:
                at, task_id = found[size - 1].updated_at.astimezone(UTC), found[size - 1].task_id
                response.next_page_token = f"{at:%Y%m%dT%H%M%S.%f}_{task_id}"
            return response

    def _filter(self, params: types.ListTasksRequest) -> task_lists.TaskFilter:
        ours = {types.TaskState.Value(state): status for status, state in STATES.items()}
        since = params.status_timestamp_after
        return task_lists.TaskFilter(
            self.agent,
            reading.thread_id_of(self.caller, params.context_id) if params.context_id else None,
            ours.get(params.status, "") if params.status else None,
            since.ToDatetime(UTC) if params.HasField("status_timestamp_after") else None,
        )

    async def _webhook(self, config: Config, context: Context) -> Webhook:
        legacy = not context.state["headers"].get("a2a-version", "").startswith("1")
        webhook = reading.webhook_of(config, self.base_url, legacy=legacy)
        if refused := self.core.clients.outbound.refuses(webhook.url):
            raise InvalidError("url", refused)
        return webhook

    async def _save(self, run: Run, webhook: Webhook) -> None:
        vault = self.core.vault
        await self.core.db.transact(lambda tx: push_configs.save(tx, vault, run, webhook))

    async def _configs(self, task_id: str) -> list[Config]:
        found = await push_configs.of_task(self.core.db, (await self._find(task_id)).task_id)
        return [_config(task_id, each) for each in found]

    async def on_create_task_push_notification_config(
        self, params: Config, context: Context
    ) -> Config:
        with translating(params):
            run, webhook = await self._find(params.task_id), await self._webhook(params, context)
            await self._save(run, webhook)
            return _config(params.task_id, webhook)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: Context
    ) -> Config:
        with translating(params):
            for config in await self._configs(params.task_id):
                if config.id == params.id:
                    return config
            raise NotFoundError(f"The task {params.task_id} has no push config {params.id!r}.")

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: Context
    ) -> types.ListTaskPushNotificationConfigsResponse:
        with translating(params):
            configs = await self._configs(params.task_id)
            return types.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: Context
    ) -> None:
        with translating(params):
            await push_configs.delete(
                self.core.db, (await self._find(params.task_id)).task_id, params.id
            )

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: Context
    ) -> types.AgentCard:
        raise a2a_errors.UnsupportedOperationError("The agent's one card says all there is.")


def _config(task_id: str, saved: PushConfig | Webhook) -> Config:
    """Its token and credentials never leave the server again."""
    return Config(id=saved.id, task_id=task_id, url=saved.url)
