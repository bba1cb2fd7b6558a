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
from interlock.state.base.pace import Pace


async def proto_task(core: Core, task: Task, base_url: str) -> types.Task:
    """Return a task as the A2A SDK's protobuf message."""
    pace = Pace()
    view = await a2a_task(core, task, base_url)
    # ParseDict searches a text slowly, for surrogates that no stored text has.
    parts = [part for holder in (*view["history"], *view["artifacts"]) for part in holder["parts"]]
    texts = [part.pop("text", None) for part in parts]
    proto = ParseDict(view, types.Task())
    holders: list[types.Message | types.Artifact] = [*proto.history, *proto.artifacts]
    places = [part for holder in holders for part in holder.parts]
    for place, text in zip(places, texts, strict=True):
        if text is not None:
            place.text = text
    await pace.give_way()
    return proto


async def task_events(
    core: Core, caller: Caller, task: Task, sent: types.Task, base_url: str, *, past_pauses: bool
) -> AsyncGenerator[Event]:
    """Yield a task's artifact and status updates until it ends or pauses.

    `sent` is the task as the client already has it. With `past_pauses`, only its end stops the
    stream.
    """
    while task.status == "running" or (past_pauses and task.status == "input_required"):
        if task.status == "input_required":
            await wait_until_changed(core, caller, task)
        answer_begun = False
        task_before = task
        async for update in task_updates(core, caller, task.task_id, answer_only=True):
            if update is None:
                continue
            if update.name == "token":
                chunk = _answer_artifact(task, update.data["text"])
                yield _artifact_event(sent, chunk, append=answer_begun)
                answer_begun = True
            elif update.name == "reset":
                answer_begun = False
            elif update.name == "done":
                task = update.data
        if task is task_before:
            # No `done` came, so the task was deleted. This raises the error that says so.
            await latest_run(core, caller, task.task_id)
        sent = await proto_task(core, task, base_url)
        for artifact in sent.artifacts:
            if answer_begun and artifact == _answer_artifact(task, task.content or ""):
                # The client has the whole answer, so an empty chunk closes it.
                yield _artifact_event(sent, _answer_artifact(task, ""), append=True, last=True)
            else:
                yield _artifact_event(sent, artifact, append=False, last=True)
        yield types.TaskStatusUpdateEvent(
            task_id=sent.id,
            context_id=sent.context_id,
            status=sent.status,
            metadata=sent.metadata,
        )


def _answer_artifact(task: Task, text: str) -> types.Artifact:
    """Return the artifact of the task's answer, holding this text: a chunk, or all of it."""
    name = artifact_name(task)
    return types.Artifact(artifact_id=name, name=name, parts=[types.Part(text=text)])


def _artifact_event(
    task: types.Task, artifact: types.Artifact, *, append: bool, last: bool = False
) -> Event:
    """Return the event that replaces the client's copy of an artifact, or appends to it."""
    return types.TaskArtifactUpdateEvent(
        task_id=task.id,
        context_id=task.context_id,
        artifact=artifact,
        append=append,
        last_chunk=last,
    )
