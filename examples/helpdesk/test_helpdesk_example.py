def answer(server, graph, text):
    """Send a message to the graph, and return its reply."""
    state = server.client().runs.wait(None, graph, input={"messages": [("user", text)]})
    return state["messages"][-1]


def test_the_supervisor_delegates_to_a_graph(interlock_server, scripted_model):
    scripted_model.say({"agent": "passwords"}, "Use the reset link.")
    reply = answer(interlock_server, "helpdesk", "I am locked out")
    assert reply["content"] == "Use the reset link."
    assert reply["response_metadata"]["resolvedBy"] == "passwords"


def test_the_supervisor_delegates_to_a_stored_agent(interlock_server, scripted_model):
    scripted_model.say({"agent": "letters"}, "Dear team,")
    assert answer(interlock_server, "helpdesk", "Write to the team")["content"] == "Dear team,"
    assert "You are a writer" in scripted_model.requests[-1]["messages"][0]["content"]


def test_a_message_that_fits_no_option_takes_the_default(interlock_server, scripted_model):
    scripted_model.say({"agent": "urgent"}, {"agent": "none"}, "Good morning.")
    urgent = answer(interlock_server, "triage", "All is down")
    assert urgent["content"] == "Someone will call you now."
    assert answer(interlock_server, "triage", "Hello")["content"] == "Good morning."
