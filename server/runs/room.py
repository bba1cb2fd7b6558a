"""Whether a thread's state has room for what a run brings. It is asked before anything changes."""

from interlock.server.runs.steering import is_past_checkpoint
from interlock.state.base.json_data import dumps
from interlock.state.base.pace import off_the_loop, pause
from interlock.state.base.value_sizes import size_of
from interlock.state.db.langgraph.state_limit import LONG_BYTES, refusal_of_input, room_for_input
from interlock.state.db.pool import Transaction
from interlock.state.records.runs import RunRequest
from interlock.state.stores.runs.threads import Thread


async def size_of_input(request: RunRequest) -> int:
    """Return the size of a request's input or command, measured as a state's values are."""
    brought = request.command or request.input
    length = len(dumps(brought))
    if length < LONG_BYTES:
        return length
    await pause()
    return await off_the_loop(size_of, brought)


async def check_room(tx: Transaction, thread: Thread, request: RunRequest, limit: int) -> None:
    """Raise StateTooLargeError if the request brings more than the thread has room for."""
    command = request.command or {}
    jumps = command["goto"] if isinstance(command.get("goto"), list) else [command.get("goto")]
    has_send = any(isinstance(jump, dict) for jump in jumps)
    if request.input is None and not (command.get("update") or has_send):
        return
    brought = await size_of_input(request)
    size = thread.state_size + brought
    if size > room_for_input(limit):
        # The size at an earlier checkpoint is not known, and the run goes on from that.
        is_fork = await is_past_checkpoint(tx, thread.id, request.checkpoint or {})
        if not is_fork or brought > room_for_input(limit):
            raise refusal_of_input(size, limit)
