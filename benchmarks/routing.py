"""Routing on CLINC150's validation split, through `POST /api/agents/{slug}/route`.

Times are those of the whole HTTP request, so they also hold the token check and the team's lookup.
"""

import argparse
import time
from dataclasses import dataclass

from support.api import Org, User, ok

from benchmarks.clinc150 import GROUPINGS, Grouping, Query, add_dataset_argument
from benchmarks.harness import describe_machine, markdown_table, percent, percentile_ms
from benchmarks.teams import save_agents, server_with_model, team_from_examples
from interlock.server.testing import ScriptedModel

STAND_IN_SECONDS = 0.1

Figures = dict[str, object]
"""A column of the printed table, by the label of each row."""


@dataclass(frozen=True)
class Routed:
    """How one query was routed."""

    query: Query
    method: str
    is_right: bool
    seconds: float


@dataclass(frozen=True)
class Team:
    """A team of CLINC150's domains or intents, on a running server."""

    admin: User
    examples: list[Query]
    grouping: Grouping

    def save(self, **leader_fields: object) -> None:
        save_agents(self.admin, team_from_examples(self.examples, self.grouping, **leader_fields))

    def route(self, query: Query) -> Routed:
        """Ask the leader which member it would select, and time the request."""
        body = {"message": query.text}
        started = time.perf_counter()
        selection = ok(self.admin.post("/api/agents/boss/route", json=body, timeout=600))
        seconds = time.perf_counter() - started
        is_right = selection["agent"] == query.member(self.grouping)
        return Routed(query, selection["method"], is_right, seconds)


def measure_semantic_routing(team: Team, queries: list[Query]) -> Figures:
    """Route by embeddings alone."""
    team.save()
    first = team.route(Query("hello"))
    results = [team.route(query) for query in queries]
    in_scope = [result.is_right for result in results if result.query.intent]
    out_of_scope = [result.is_right for result in results if not result.query.intent]
    seconds = [result.seconds for result in results]
    return {
        "In scope, routed to the right agent": percent(in_scope),
        "Out of scope, routed to nobody": percent(out_of_scope),
        "Selection without a chat model, p50 ms": percentile_ms(seconds, 0.5),
        "Selection without a chat model, p95 ms": percentile_ms(seconds, 0.95),
        "First selection, which fits the team, s": first.seconds,
    }


def measure_auto_routing(team: Team, queries: list[Query], model: ScriptedModel) -> Figures:
    """Route by embeddings, and by a stand-in chat model where they are unsure.

    The stand-in's choices mean nothing. It is there so that its time can be taken off.
    """
    team.save(routing="auto")
    model_seconds = []
    server_seconds = []
    right_without_model = []

    def choose_nobody(_: dict) -> dict:
        started = time.perf_counter()
        time.sleep(STAND_IN_SECONDS)
        model_seconds.append(time.perf_counter() - started)
        return {"agent": "none"}

    model.otherwise(choose_nobody)
    for query in queries:
        result = team.route(query)
        if result.method == "model":
            server_seconds.append(result.seconds - model_seconds[-1])
        else:
            right_without_model.append(result.is_right)
    settled_share = len(right_without_model) / len(queries)
    return {
        "`auto`: settled without the chat model": f"{settled_share:.1%}",
        "`auto`: of those, right": percent(right_without_model),
        # The first call of the chat model is a warm-up.
        "`auto`: with the chat model, our share, p95 ms": percentile_ms(server_seconds[1:], 0.95),
        "`auto`: the stand-in model's own time, p95 ms": percentile_ms(model_seconds, 0.95),
    }


def measure_model_routing(team: Team, queries: list[Query], model_name: str) -> Figures:
    """Route every query by a real chat model."""
    team.save(routing="model", model=model_name)
    team.route(Query("hello"))
    results = [team.route(query) for query in queries]
    seconds = [result.seconds for result in results]
    return {
        f"`model` with {model_name}, right": percent([result.is_right for result in results]),
        f"`model` with {model_name}, p95 ms": percentile_ms(seconds, 0.95),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_argument(parser)
    parser.add_argument("--model", help="also route every 60th query with this local: model")
    parser.add_argument("--first", action="store_true", help="take each intent's first examples")
    options = parser.parse_args()
    dataset = options.dataset
    examples = dataset.first_examples() if options.first else dataset.random_examples()
    queries = dataset.validation
    columns = []
    for grouping in GROUPINGS:
        with ScriptedModel() as model, server_with_model(model) as server:
            team = Team(Org(server).admin, examples, grouping)
            figures = measure_semantic_routing(team, queries)
            figures |= measure_auto_routing(team, queries[::4], model)
            if options.model:
                figures |= measure_model_routing(team, queries[::60], options.model)
            columns.append(figures)
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    print(markdown_table(["", "10 agents", "150 agents"], rows), describe_machine(), sep="\n\n")


if __name__ == "__main__":
    main()
