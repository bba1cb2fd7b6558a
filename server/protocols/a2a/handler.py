"""A2A's methods for one caller and one agent.

Tasks are read from Postgres, and not from a task store of the SDK, so any server can answer.
"""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors as a2a_errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from interlock.server.core import Core
from interlock.server.protocols.a2a import parsing
from interlock.server.protocols.a2a.errors import checked_request
from interlock.server.protocols.a2a.streams import proto_task, task_events
from interlock.server.runs.cancel import cancel_task
from interlock.server.runs.votes import decide
from interlock.server.tasks.a2a_view import CONTEXT_KEY, context_id
from interlock.server.tasks.describe import Task, describe_task
from interlock.server.tasks.follow import wait_until_settled
from interlock.server.tasks.lookup import latest_run_of
from interlock.server.tasks.notices import pending_approvals_of, question_of
from interlock.server.tasks.start import TaskRequest, start_task
from interlock.server.web.mounting import iterate_in_own_task
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.pace import Pace
from interlock.state.base.yes_or_no import SHOWN_KEY
from interlock.state.records.runs import Run
from interlock.state.stores.reports import task_lists
from interlock.state.stores.runs import push_configs, runs
from interlock.state.stores.runs.push_configs import PushConfig, Webhook

Context = ServerCallContext
Config = types.TaskPushNotificationConfig

_UNFINISHED_STATUSES = ("running", "input_required")


@dataclass
class AgentHandler(RequestHandler):
    """Serves one A2A request, of one caller to one agent. The SDK calls the `on_` methods."""

    core: Core
    caller: Caller
    org: str
    agent: str
    base_url: str
    pace: Pace = field(default_factory=Pace)
    """It begins before the SDK parses the request."""

    async def on_message_send(
        self, params: types.SendMessageRequest, context: Context
    ) -> types.Task:
        """Send the agent a message, and return its task: by default once it ends or pauses."""
        await self.pace.give_way()
        with checked_request(params):
            run = await self._accept_message(params, context)
            if params.configuration.return_immediately:
                task = await describe_task(self.core, run, self.caller)
            else:
                task = await wait_until_settled(self.core, run, self.caller)
            return apply_history_length(await self._to_proto(task), params.configuration)

    def on_message_send_stream(
        self, params: types.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event]:
        """Send the agent a message, and stream its task until it ends or pauses."""

        async def stream() -> AsyncGenerator[Event]:
            await self.pace.give_way()
            with checked_request(params):
                run = await self._accept_message(params, context)
                task = _as_just_started(await describe_task(self.core, run, self.caller))
                sent = await self._to_proto(task)
                yield apply_history_length(sent, params.configuration)
                async for event in task_events(
                    self.core, self.caller, task, sent, self.base_url, past_pauses=False
                ):
                    yield event

        return iterate_in_own_task(stream())

    def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event]:
        """Stream an unfinished task, through its pauses, until it ends."""

        async def stream() -> AsyncGenerator[Event]:
            with checked_request(params):
                task = await self._find_task(params.id)
                if task.status not in _UNFINISHED_STATUSES:
                    raise ConflictError(
                        f"The task {task.task_id} is {task.status}. Get it instead."
                    )
                sent = await self._to_proto(task)
                yield sent
                async for event in task_events(
                    self.core, self.caller, task, sent, self.base_url, past_pauses=True
                ):
                    yield event

        return iterate_in_own_task(stream())

    async def on_get_task(self, params: types.GetTaskRequest, context: Context) -> types.Task:
        """Return a task as it stands."""
        with checked_request(params):
            validate_history_length(params)
            task = await self._find_task(params.id)
            return apply_history_length(await self._to_proto(task), params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: Context) -> types.Task:
        """Cancel a task and return it once it has stopped. Raise if it ended in another way."""
        with checked_request(params):
            await cancel_task(self.core, self.caller, await self._find_run(params.id))
            run = await self._find_run(params.id)
            task = await wait_until_settled(self.core, run, self.caller)
            if task.status != "cancelled":
                raise a2a_errors.TaskNotCancelableError(f"The task {params.id} is {task.status}.")
            return await self._to_proto(task)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: Context
    ) -> types.ListTasksResponse:
        """Return one page of the caller's tasks with this agent."""
        with checked_request(params):
            has_size = params.HasField("page_size")
            size = params.page_size if has_size else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            validate_history_length(params)
            before = parsing.parse_page_token(params.page_token) if params.page_token else None
            task_filter = parsing.task_filter_of(params, self.caller, self.agent)
            # One more than a page, to learn whether another page follows.
            latest_runs, total = await task_lists.search(
                self.core.db, self.caller, task_filter, before=before, limit=size + 1
            )
            response = types.ListTasksResponse(page_size=size, total_size=total)
            for run in latest_runs[:size]:
                task = await describe_task(self.core, run, self.caller)
                response.tasks.append(apply_history_length(await self._to_proto(task), params))
            if len(latest_runs) > size:
                response.next_page_token = parsing.page_token_after(latest_runs[size - 1])
            return response

    async def on_create_task_push_notification_config(
        self, params: Config, context: Context
    ) -> Config:
        """Register a webhook for a task."""
        with checked_request(params):
            run = await self._find_run(params.task_id)
            webhook = self._allowed_webhook(params, context)
            await self._save_webhook(run, webhook)
            return _config_without_secrets(params.task_id, webhook)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: Context
    ) -> Config:
        """Return one of a task's webhooks, by its id."""
        with checked_request(params):
            for config in await self._push_configs_of(params.task_id):
                if config.id == params.id:
                    return config
            raise NotFoundError(f"The task {params.task_id} has no push config {params.id!r}.")

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: Context
    ) -> types.ListTaskPushNotificationConfigsResponse:
        """Return all of a task's webhooks."""
        with checked_request(params):
            configs = await self._push_configs_of(params.task_id)
            return types.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: Context
    ) -> None:
        """Remove one of a task's webhooks."""
        with checked_request(params):
            run = await self._find_run(params.task_id)
            await push_configs.delete(self.core.db, run.task_id, params.id)

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: Context
    ) -> types.AgentCard:
        """Refuse the request: an agent has no extended card."""
        raise a2a_errors.UnsupportedOperationError("The agent's one card says all there is.")

    async def _find_run(self, task_id: str) -> Run:
        """Return the latest run of one of this agent's tasks, if the caller may see it."""
        return await latest_run_of(self.core, self.caller, self.agent, parsing.task_id_of(task_id))

    async def _find_task(self, task_id: str) -> Task:
        """Return one of this agent's tasks as it stands, if the caller may see it."""
        return await describe_task(self.core, await self._find_run(task_id), self.caller)

    async def _to_proto(self, task: Task) -> types.Task:
        """Return a task as the A2A SDK's protobuf message."""
        return await proto_task(self.core, task, self.base_url)

    async def _accept_message(self, params: types.SendMessageRequest, context: Context) -> Run:
        """Start or continue a task with a message, save its webhook if any, and return the run."""
        await self.pace.give_way()
        validate_history_length(params.configuration)
        push_config = params.configuration.task_push_notification_config
        # Checked first, so that a refused webhook starts no task.
        webhook = self._allowed_webhook(push_config, context) if push_config.url else None
        if params.message.task_id:
            run = await self._reply_to_task(params)
        else:
            run = await self._start_in_context(params)
        if webhook:
            await self._save_webhook(run, webhook)
        return run

    async def _start_in_context(self, params: types.SendMessageRequest) -> Run:
        """Start a task in the conversation that the message's context names, or in a new one."""
        context = params.message.context_id
        request = parsing.task_request_of(
            params,
            agent=self.agent,
            thread_id=parsing.thread_id_of(self.caller, context),
            server_metadata={CONTEXT_KEY: context},
        )
        return await self._start_task(request)

    async def _reply_to_task(self, params: types.SendMessageRequest) -> Run:
        """Answer a paused task's question with the message, or else send it to its conversation.

        There a plain yes or no settles this task's confirmation, and no other task's. It is no
        vote on anything else, since a model may have written it.
        """
        message = params.message
        run = await self._find_run(message.task_id)
        task_runs = await runs.of_task(self.core.db, run.task_id) or [run]
        context = context_id(task_runs[0])
        if message.context_id not in {"", context}:
            raise InvalidError("message.contextId", f"is not that of the task {run.task_id}")
        task = await describe_task(self.core, run)
        request = parsing.task_request_of(
            params,
            agent=self.agent,
            thread_id=run.thread_id,
            server_metadata={CONTEXT_KEY: context, SHOWN_KEY: list(map(str, task.approvals))},
        )
        if request.task_id and await runs.task_with_id(self.core.db, request.task_id):
            # The message was sent before, so this returns the task that it started then.
            return await self._start_task(request)
        if task.status != "input_required":
            raise ConflictError(
                f"The task {run.task_id} is {task.status} and asks nothing. Send the message "
                "without a taskId to start another."
            )
        pending = await pending_approvals_of(self.core, task)
        if not pending or question_of(pending[0]) is None:
            return await self._start_task(request)
        await decide(self.core, self.caller, pending[0].id, parsing.answer_of(message))
        return await self._find_run(message.task_id)

    async def _start_task(self, request: TaskRequest) -> Run:
        """Start a task with this agent as the caller, and return its run."""
        return await start_task(self.core, self.caller, self.org, self.agent, request)

    def _allowed_webhook(self, config: Config, context: Context) -> Webhook:
        """Return the webhook for a push config, or raise if the server may not call its URL.

        The webhook is sent the version of A2A that the request came in.
        """
        legacy = not context.state["headers"].get("a2a-version", "").startswith("1")
        webhook = parsing.webhook_of(config, self.base_url, legacy=legacy)
        if refusal := self.core.clients.outbound.refuses(webhook.url):
            raise InvalidError("url", refusal)
        return webhook

    async def _save_webhook(self, run: Run, webhook: Webhook) -> None:
        """Store a webhook for the run's task, with its headers encrypted."""
        vault = self.core.vault
        await self.core.db.transact(lambda tx: push_configs.save(tx, vault, run, webhook))

    async def _push_configs_of(self, task_id: str) -> list[Config]:
        """Return a task's webhooks as A2A's push configs."""
        run = await self._find_run(task_id)
        webhooks = await push_configs.of_task(self.core.db, run.task_id)
        return [_config_without_secrets(task_id, webhook) for webhook in webhooks]


def _as_just_started(task: Task) -> Task:
    """Return a copy of the task that is running and has no outcome.

    A stream opens with this, so the answer and the last status come as updates however soon the
    task ended.
    """
    return task.model_copy(
        update={"status": "running", "content": None, "error": None, "approvals": []}
    )


def _config_without_secrets(task_id: str, webhook: PushConfig | Webhook) -> Config:
    """Return a webhook as A2A's push config. Its token and credentials never go to a client."""
    return Config(id=webhook.id, task_id=task_id, url=webhook.url)
