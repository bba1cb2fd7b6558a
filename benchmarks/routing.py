"""Routing on CLINC150's validation split, through `POST /api/agents/{slug}/route`.

Times are those of the whole HTTP request, so they also hold the token check and the team's lookup.
"""

import argparse
import time
from collections.abc import Sequence
from statistics import fmean

from support.api import Org, User, ok

from benchmarks.harness import machine, percentile_ms, table
from benchmarks.teams import Query, install, queries, serving, team
from interlock.server.testing import ScriptedModel

STAND_IN_SECONDS = 0.1


def route(admin: User, text: str) -> tuple[dict, float]:
    started = time.perf_counter()
    selection = ok(admin.post("/api/agents/boss/route", json={"message": text}, timeout=600))
    return selection, time.perf_counter() - started


def percent(hits: Sequence[bool]) -> str:
    return f"{100 * fmean(hits):.1f}%"


def without_model(admin: User, by: str, split: str, asked: list[Query]) -> dict[str, object]:
    install(admin, team(by, split))
    _, first = route(admin, "hello")
    selections, seconds = zip(*(route(admin, query.text) for query in asked), strict=True)
    right = [(s["agent"] or "") == getattr(q, by) for s, q in zip(selections, asked, strict=True)]
    pairs = list(zip(right, asked, strict=True))
    return {
        "In scope, routed to the right agent": percent([hit for hit, q in pairs if q.intent]),
        "Out of scope, routed to nobody": percent([hit for hit, q in pairs if not q.intent]),
        "Selection without a chat model, p50 ms": percentile_ms(seconds, 0.5),
        "Selection without a chat model, p95 ms": percentile_ms(seconds, 0.95),
        "First selection, which fits the team, s": first,
    }


def with_stand_in(
    admin: User, model: ScriptedModel, by: str, split: str, asked: list[Query]
) -> dict[str, object]:
    """The stand-in's choices mean nothing. It is there so that its time can be taken off."""
    install(admin, team(by, split, routing="auto"))
    waits, ours, alone = [], [], []

    def choose(_: dict) -> dict:
        started = time.perf_counter()
        time.sleep(STAND_IN_SECONDS)
        waits.append(time.perf_counter() - started)
        return {"agent": "none"}

    model.say(choose)
    for query in asked:
        selection, seconds = route(admin, query.text)
        if selection["method"] == "model":
            ours.append(seconds - waits[-1])
            model.say(choose)
        else:
            alone.append(selection["agent"] == getattr(query, by))
    return {
        "`auto`: settled without the chat model": f"{100 * len(alone) / len(asked):.1f}%",
        "`auto`: of those, right": percent(alone),
        "`auto`: with the chat model, our share, p95 ms": percentile_ms(ours[1:], 0.95),
        "`auto`: the stand-in model's own time, p95 ms": percentile_ms(waits, 0.95),
    }


def with_model(
    admin: User, name: str, by: str, split: str, asked: list[Query]
) -> dict[str, object]:
    install(admin, team(by, split, routing="model", model=name))
    route(admin, "hello")
    selections, seconds = zip(*(route(admin, query.text) for query in asked), strict=True)
    right = [(s["agent"] or "") == getattr(q, by) for s, q in zip(selections, asked, strict=True)]
    return {
        f"`model` with {name}, right": percent(right),
        f"`model` with {name}, p95 ms": percentile_ms(seconds, 0.95),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="also route every 60th query with this local: model")
    parser.add_argument("--first", action="store_true", help="take each intent's first examples")
    options, asked, columns = parser.parse_args(), queries("val"), []
    name, split = options.model, "first" if options.first else "train"
    for by in ("domain", "intent"):
        with ScriptedModel() as model, serving(model) as server:
            admin = Org(server).admin
            figures = without_model(admin, by, split, asked)
            figures |= with_stand_in(admin, model, by, split, asked[::4])
            if name:
                figures |= with_model(admin, name, by, split, asked[::60])
            columns.append(figures)
    rows = [(figure, *(column[figure] for column in columns)) for figure in columns[0]]
    print(table(["", "10 agents", "150 agents"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
