"""A task's stream as A2A events. The answer streams as the chunks of one artifact."""

from collections.abc import AsyncGenerator

from a2a import types
from a2a.server.events import Event
from google.protobuf.json_format import ParseDict

from interlock.server.core import Core
from interlock.server.tasks.a2a_view import a2a_task, artifact_name
from interlock.server.tasks.describe import Task
from interlock.server.tasks.follow import task_updates, wait_until_changed
from interlock.server.tasks.lookup import latest_run
from interlock.state.base.caller import Caller


async def proto_task(core: Core, task: Task, base_url: str) -> types.Task:
    return ParseDict(await a2a_task(core, task, base_url), types.Task())


async def events(
    core: Core, caller: Caller, task: Task, shown: types.Task, base_url: str, *, past_pauses: bool
) -> AsyncGenerator[Event]:
    """What follows `shown`, which is the task as the client has it."""

    def update(artifact: types.Artifact, *, append: bool, last: bool = False) -> Event:
        return types.TaskArtifactUpdateEvent(
            task_id=shown.id,
            context_id=shown.context_id,
            artifact=artifact,
            append=append,
            last_chunk=last,
        )

    def chunk(text: str) -> types.Artifact:
        name = artifact_name(task)
        return types.Artifact(artifact_id=name, name=name, parts=[types.Part(text=text)])

    while task.status == "running" or (past_pauses and task.status == "input_required"):
        if task.status == "input_required":
            await wait_until_changed(core, caller, task)
        begun, before = False, task
        async for told in task_updates(core, caller, task.task_id, answer_only=True):
            if told and told.name == "token":
                yield update(chunk(told.data["text"]), append=begun)
                begun = True
            elif told and told.name == "reset":
                begun = False
            elif told and told.name == "done":
                task = told.data
        if task is before:
            await latest_run(core, caller, task.task_id)  # raises: it was deleted
        shown = await proto_task(core, task, base_url)
        for artifact in shown.artifacts:
            streamed = begun and artifact == chunk(task.content or "")
            yield update(chunk("") if streamed else artifact, append=streamed, last=True)
        yield types.TaskStatusUpdateEvent(
            task_id=shown.id,
            context_id=shown.context_id,
            status=shown.status,
            metadata=shown.metadata,
        )
