"""A project with auth handlers. Its credential is JSON that describes the user."""

import json
from typing import Any, TypedDict

from langgraph.graph import StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers, request, path):
    if b"x-user" not in headers:
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    user = json.loads(headers[b"x-user"])
    if user.get("reads_bodies") and request.method == "POST":
        user["saw"] = [path, await request.json()]
    return user


@auth.on
async def by_team(ctx, value):
    user = ctx.user
    if f"no:{ctx.resource}.{ctx.action}" in ctx.permissions or "no:*" in ctx.permissions:
        return False
    if "throttled" in ctx.permissions:
        raise Auth.exceptions.HTTPException(429, "Slow down.")
    if "filter" in user:
        return user["filter"]
    if "team" not in user:
        return None
    if ctx.resource == "store":
        value["namespace"] = (user.team, *value["namespace"])
        return True
    value.setdefault("metadata", {})["team"] = user.team
    return {"team": user.team}


@auth.on.assistants.delete
async def never(ctx, value):
    raise Auth.exceptions.HTTPException(403, f"{value['assistant_id'].hex} stays.")


class State(TypedDict, total=False):
    who: Any


def tell(state, config):
    user = config["configurable"]["langgraph_auth_user"]
    said = [user.identity, user.permissions, user.get("team"), user.get("secret", "")[::-1]]
    return {"who": said + user.get("saw", [])}


def ask(state):
    interrupt("May I?")


whoami = StateGraph(State).add_node(tell).set_entry_point("tell")
asking = StateGraph(State).add_sequence([ask, tell]).set_entry_point("ask")
