"""What the benchmarks of stored agents share: teams, and a server with a stand-in model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from support.api import User, ok

from benchmarks.clinc150 import Grouping, Query
from benchmarks.harness import scratch_folder
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL
from interlock.server.testing import ScriptedModel, Server


def team_from_examples(
    examples: Sequence[Query], grouping: Grouping, **leader_fields: object
) -> dict[str, dict]:
    """Return the specs of an orchestrator `boss` and its members, with one skill per intent."""
    skills_by_member: dict[str, dict[str, list[str]]] = {}
    for query in examples:
        skills = skills_by_member.setdefault(query.member(grouping), {})
        skills.setdefault(query.intent, []).append(query.text)
    members = {
        slug: {
            "type": "context",
            "reports_to": "boss",
            "skills": [{"name": name, "examples": texts} for name, texts in skills.items()],
        }
        for slug, skills in skills_by_member.items()
    }
    return {"boss": {"type": "orchestrator", "routing": "semantic", **leader_fields}, **members}


def save_agents(admin: User, agents: dict[str, dict]) -> None:
    ok(admin.post("/api/agents", json={"agents": agents}, timeout=600))


@contextmanager
def server_with_model(model: ScriptedModel) -> Iterator[Server]:
    """Run a server with the default embedding model, and the stand-in as its chat model."""
    env = {
        "INTERLOCK_MODEL": "openai:scripted",
        "INTERLOCK_EMBEDDINGS": f"local:{DEFAULT_EMBEDDING_MODEL}",
        "OPENAI_BASE_URL": model.url,
    }
    with scratch_folder() as folder, Server(folder, env=env) as server:
        yield server


def run_task(user: User, model: ScriptedModel, agent: str, message: str, **fields: object) -> dict:
    """Send a message that the stand-in model answers at once, and return the finished task."""
    model.say("Here is your answer.")
    task = user.say(agent, message, **fields)
    assert task["content"] == "Here is your answer.", task
    model.check()
    return task
