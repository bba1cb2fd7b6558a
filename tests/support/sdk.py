"""Shorthand for tests that use `langgraph_sdk`."""

from langgraph_sdk.errors import NotFoundError

from support.waiting import eventually

APPROVE = {"decisions": [{"type": "approve"}]}


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


def parts_of(stream, event):
    return [part.data for part in stream if part.event == event]


def is_gone(read, *arguments):
    try:
        read(*arguments)
    except NotFoundError:
        return True
    return False


def start_held(client, thread, latch, **options):
    """Return the id of a run of `held` that has saved its first step and now waits."""
    run = client.runs.create(thread, "held", input={"until": str(latch)}, **options)
    eventually(lambda: client.threads.get_state(thread)["next"] == ["hold"])
    return run["run_id"]
