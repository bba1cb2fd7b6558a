"""A shop's team and its customers' messages in several languages, and the models that read them."""

from pathlib import Path

import yaml

from interlock.nodes.clients.models.local.embeddings import LocalEmbeddings
from interlock.state.base.errors import ModelError
from support.needs import missing

_SHOP = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))
TEAMS = _SHOP["team"]
FOLLOW_UPS = _SHOP["follow_ups"]
LANGUAGES = list(_SHOP["messages"])


def requests_in(language):
    """Each message in the language, with the member that it is for."""
    members = list(TEAMS["en"])
    return [(text, members[at // 2]) for at, text in enumerate(_SHOP["messages"][language])]


def save_shop(admin, language="en", routing="semantic"):
    """Save the leader `shop`, and members whose examples are in the language."""
    agents = {"shop": {"type": "orchestrator", "routing": routing}}
    for slug, examples in TEAMS[language].items():
        skills = [{"name": slug, "examples": examples}]
        agents[slug] = {"type": "context", "reports_to": "shop", "skills": skills}
    admin.post("/api/agents", json={"agents": agents}).raise_for_status()


def local_model(name):
    try:
        return LocalEmbeddings(name)
    except ModelError as error:
        missing(f"The embedding model cannot be had: {error}")
