"""Graphs in code whose tasks are paused in the releases' backups. Keep their names and nodes."""

import os

import httpx2
from langgraph.graph import StateGraph

from interlock.nodes import ask_approval, gated
from interlock.state import ActionState, ApprovalPolicy

POLICY = ApprovalPolicy(roles=["admin"])


def prepare(state):
    return {"action": {"name": "pay", "args": {"order": state["messages"][-1].text}}}


def pay(args, idempotency_key):
    url = f"{os.environ['PAYMENTS_URL']}/pay"
    headers = {"Idempotency-Key": idempotency_key}
    return httpx2.post(url, json=args, headers=headers, timeout=60, verify=False).json()


def after_prepare(*nodes):
    steps = [("prepare", prepare), *nodes]
    return StateGraph(ActionState).add_sequence(steps).set_entry_point("prepare").compile()


gated_payment = after_prepare(("send", gated(POLICY, pay)))
asked_payment = after_prepare(("approve", ask_approval(POLICY)), ("send", gated(POLICY, pay)))
free_payment = after_prepare(("send", gated(None, pay)))
