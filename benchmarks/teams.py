"""What the benchmarks of stored agents share: teams made from CLINC150, and a stand-in model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support.api import User, ok

from benchmarks.harness import scratch_folder
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL
from interlock.server.testing import ScriptedModel, Server


class Query(NamedTuple):
    split: str
    domain: str
    intent: str
    text: str


def queries(split: str) -> list[Query]:
    """Those that are out of scope have neither domain nor intent."""
    lines = (Path(__file__).parent / "clinc150" / "queries.tsv").read_text("utf-8").splitlines()
    return [query for line in lines if (query := Query(*line.split("\t"))).split == split]


def team(by: str, split: str = "train", **leader: object) -> dict[str, dict]:
    """An orchestrator `boss`, with a member per domain or per intent, and a skill per intent."""
    examples: dict[str, dict[str, list[str]]] = {}
    for query in queries(split):
        examples.setdefault(getattr(query, by), {}).setdefault(query.intent, []).append(query.text)
    members = {
        slug: {
            "type": "context",
            "reports_to": "boss",
            "skills": [{"name": name, "examples": texts} for name, texts in skills.items()],
        }
        for slug, skills in examples.items()
    }
    return {"boss": {"type": "orchestrator", "routing": "semantic", **leader}, **members}


def install(admin: User, agents: dict[str, dict]) -> None:
    ok(admin.post("/api/agents", json={"agents": agents}, timeout=600))


@contextmanager
def serving(model: ScriptedModel) -> Iterator[Server]:
    """With the default embedding model, and the stand-in as its chat model."""
    env = {
        "INTERLOCK_MODEL": "openai:scripted",
        "INTERLOCK_EMBEDDINGS": f"local:{DEFAULT_EMBEDDING_MODEL}",
        "OPENAI_BASE_URL": model.url,
    }
    with scratch_folder() as folder, Server(folder, env=env) as server:
        yield server


def ask(user: User, model: ScriptedModel, agent: str, message: str, **rest: object) -> dict:
    model.say("Here is your answer.")
    task = user.say(agent, message, **rest)
    assert task["content"] == "Here is your answer.", task
    model.check()
    return task
