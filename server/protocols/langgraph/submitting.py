"""From a run's body to a submitted run."""

from dataclasses import replace
from uuid import UUID, uuid4

from langgraph.graph import END

from interlock.server.core import Core
from interlock.server.protocols.langgraph.authorizing import authorized_run
from interlock.server.protocols.langgraph.bodies import RunBody
from interlock.server.protocols.langgraph.interrupts import Viewer, WaitingGates
from interlock.server.runs.assistants import presume_graph, resolve_assistant
from interlock.server.runs.config import with_forwarded_headers
from interlock.server.runs.node_names import check_nodes
from interlock.server.runs.resume_command import WITHDRAWAL
from interlock.server.runs.submit import Submission, submit
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.records.runs import Run
from interlock.state.stores.runs import threads


async def submission_of(
    core: Core,
    caller: Caller,
    thread_id: UUID | None,
    body: RunBody,
    *,
    streamed: bool,
    may_presume: bool = False,
) -> Submission:
    """Authorize and check a run's body, and return it as a `Submission`. Nothing is written.

    `may_presume` leaves it to `submit` to look up the name of a graph in code, which saves a trip.
    """
    thread_id = thread_id or body.thread_id
    body = await authorized_run(core, caller, thread_id, body)
    request = with_forwarded_headers(body.request(streamed=streamed))
    answer = body.command and body.command.resume
    names_nodes = request.command or request.interrupt_before or request.interrupt_after
    is_plain = may_presume and not (body.command or names_nodes)
    presumed = presume_graph(core, body.assistant_id, request) if is_plain else None
    try:
        target, request = presumed or await resolve_assistant(
            core, caller, body.assistant_id, request
        )
    except NotFoundError:
        # A paused task outlives the deletion of its agent.
        thread = await threads.find(core.db, thread_id) if thread_id and answer else None
        if not (thread and thread.target and thread.target.agents):
            raise
        target = thread.target
    submission = Submission(
        target,
        request,
        thread_id or uuid4(),
        create_thread=thread_id is None or body.if_not_exists == "create",
        stateless=thread_id is None and body.on_completion == "delete",
        delay_seconds=body.after_seconds,
        answer=answer,
        is_target_presumed=presumed is not None,
    )
    if names_nodes:
        await check_nodes(core, caller, submission)
    return submission


async def start_from_body(
    core: Core, viewer: Viewer, thread_id: UUID | None, body: RunBody, *, streamed: bool
) -> Run:
    """Submit the run that a body describes, and return it."""
    submission = await submission_of(
        core, viewer.caller, thread_id, body, streamed=streamed, may_presume=True
    )
    if viewer.is_page and body.command:
        submission = await _as_a_page_means_it(core, viewer, submission)
    return await submit(core, viewer.caller, submission)


async def _as_a_page_means_it(core: Core, viewer: Viewer, submission: Submission) -> Submission:
    """Return a page's command as an answer to the one interrupt that it was shown."""
    gates = await WaitingGates.read(core, viewer, submission.thread_id)
    request = submission.request
    is_mark_as_resolved = submission.answer is None and request.command == {"goto": END}
    if is_mark_as_resolved and gates.of_current_task:
        without_goto = request.model_copy(update={"command": None})
        return replace(submission, request=without_goto, answer=WITHDRAWAL)
    return replace(submission, answer=gates.answers_by_interrupt(submission.answer))


def location_headers(run: Run, reconnect_at: str | None = None) -> dict[str, str]:
    """Return the headers that name a run and, with `reconnect_at`, the route to rejoin it at."""
    path = f"/threads/{run.thread_id}/runs/{run.id}"
    headers = {"Content-Location": path}
    if reconnect_at:
        headers["Location"] = f"{path}/{reconnect_at}"
    return headers
