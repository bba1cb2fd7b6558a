"""Reading CLINC150, a public data set of queries with 150 intents in 10 domains.

It is published at https://github.com/clinc/oos-eval under CC BY 3.0, and the figures in the docs
are from commit 828f8093. Crowd workers wrote and labelled the queries for Larson, Mahendran, Peper,
Clarke, Lee, Hill, Kummerfeld, Leach, Laurenzano, Tang and Mars, "An Evaluation Dataset for Intent
Classification and Out-of-Scope Prediction", EMNLP-IJCNLP 2019.
"""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

EXAMPLES_PER_INTENT = 10

Grouping = Literal["domain", "intent"]
"""What one member of a team answers for."""
GROUPINGS: tuple[Grouping, ...] = ("domain", "intent")


@dataclass(frozen=True)
class Query:
    """A message with its labels. One that is out of scope has neither domain nor intent."""

    text: str
    domain: str | None = None
    intent: str | None = None

    def member(self, grouping: Grouping) -> str | None:
        """Return the slug of the team member that should answer, or None if none should."""
        return self.domain if grouping == "domain" else self.intent


@dataclass(frozen=True)
class Dataset:
    """The training and validation splits. The test split is never used."""

    training_by_intent: dict[str, list[Query]]
    validation: list[Query]
    """The 3,000 queries in scope, then the 100 out of scope."""

    def first_examples(self) -> list[Query]:
        """Return the first ten training queries of each intent."""
        groups = self.training_by_intent.values()
        return [query for queries in groups for query in queries[:EXAMPLES_PER_INTENT]]

    def random_examples(self) -> list[Query]:
        """Return ten training queries of each intent, drawn with a fixed seed."""
        generator = random.Random(0)
        examples = []
        for queries in self.training_by_intent.values():
            shuffled = list(queries)
            generator.shuffle(shuffled)
            examples += shuffled[:EXAMPLES_PER_INTENT]
        return examples


def read_dataset(path: Path) -> Dataset:
    """Read `data_full.json` at this path, and the `domains.json` beside it."""
    splits = json.loads(path.read_text("utf-8"))
    domains = json.loads(path.with_name("domains.json").read_text("utf-8"))
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    training: dict[str, list[Query]] = {}
    for text, intent in splits["train"]:
        training.setdefault(intent, []).append(Query(text, domain_of[intent], intent))
    in_scope = [Query(text, domain_of[intent], intent) for text, intent in splits["val"]]
    out_of_scope = [Query(text) for text, _ in splits["oos_val"]]
    return Dataset(training, in_scope + out_of_scope)


def add_dataset_argument(parser: argparse.ArgumentParser) -> None:
    """Add the argument `dataset`, which is typed as a path and parsed into a `Dataset`."""

    def read_or_refuse(path: str) -> Dataset:
        try:
            return read_dataset(Path(path))
        except (OSError, ValueError, LookupError, TypeError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise argparse.ArgumentTypeError(f"cannot read CLINC150 ({reason})") from error

    parser.add_argument(
        "dataset",
        type=read_or_refuse,
        metavar="FILE",
        help="data/data_full.json of https://github.com/clinc/oos-eval (CLINC150, by Larson et "
        "al., 2019; CC BY 3.0), with its domains.json beside it",
    )
