"""Does once, before servers are forked, the pure work that each would repeat at its start."""

import copy
from functools import cache
from pathlib import Path
from unittest import mock

from langgraph._internal import _serde
from langgraph.graph import MessagesState, StateGraph
from litestar._signature import SignatureModel
from litestar.utils.signature import ParsedSignature

from interlock.graphs.user_code.config import load_user_code
from interlock.nodes.clients.models.local.embeddings import LocalEmbeddings
from interlock.server import app, starter
from interlock.server.starter import install
from interlock.state.base import yaml_values
from interlock.state.base.settings import Settings


def remember_signatures():
    """Litestar takes a second to read the signatures of our handlers."""
    parsed, models = {}, {}
    parse, create = ParsedSignature.from_fn, SignatureModel.create

    def parse_once(fn, signature_namespace):
        if fn not in parsed:
            parsed[fn] = parse(fn, signature_namespace)
        return parsed[fn]

    def create_once(*, fn, dependency_name_set, **rest):
        key = (fn, frozenset(dependency_name_set))
        if key not in models:
            models[key] = create(fn=fn, dependency_name_set=dependency_name_set, **rest)
        return models[key]

    ParsedSignature.from_fn, SignatureModel.create = parse_once, create_once
    app.Site = cache(app.Site)
    app.create_app(mock.Mock(user_code=load_user_code(None), settings=Settings.model_construct()))


def remember_type_hints():
    """For each graph, LangGraph reads the annotations of every class of message again."""
    _serde._safe_get_type_hints = cache(_serde._safe_get_type_hints)
    StateGraph(MessagesState).add_node("node", lambda _: None).set_entry_point("node").compile()


def remember_starter_files():
    folder = Path(starter.__file__).parent
    load = yaml_values.load
    known = {text: load(text) for text in map(Path.read_text, folder.rglob("*.yaml"))}

    def load_once(text, **options):
        return copy.deepcopy(known[text]) if text in known else load(text, **options)

    yaml_values.load = load_once
    install.read_agents = cache(install.read_agents)
    for name in ("team", "projects"):
        install.read_agents(folder / name)
    for path in folder.glob("workflows/*.yaml"):  # which builds the validators of workflows
        install.parse_as(path.stem, install.read_document(path).data)


def remember_embeddings():
    """Each test's organisation has the same texts embedded again, and they get the same vectors."""
    embed = LocalEmbeddings.embed_query
    known = cache(lambda model, text, _is_centred: embed(model, text))

    def embed_once(model, text):
        return list(known(model, text, model._shared_direction is not None))

    LocalEmbeddings.embed_query = embed_once
