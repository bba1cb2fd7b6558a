APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


def ask(client, text):
    """Send a message on a new thread. Return the thread's id and its state afterwards."""
    thread = client.threads.create()["thread_id"]
    return thread, client.runs.wait(thread, "refunds", input={"messages": [("user", text)]})


def test_a_small_refund_happens_at_once(interlock_server):
    _, state = ask(interlock_server.client("customer"), "Refund 20")
    assert state["messages"][-1]["content"] == "Refunded 20 to customer."


def test_a_large_refund_waits_for_two_from_finance(interlock_server):
    customer = interlock_server.client("customer")
    thread, state = ask(customer, "Refund 500")
    for approver in ("first", "second"):
        assert "__interrupt__" in state
        interlock_server.client(approver, "finance").runs.wait(thread, "refunds", command=APPROVE)
        state = customer.runs.wait(thread, "refunds")
    assert state["messages"][-1]["content"] == "Refunded 500 to customer."
