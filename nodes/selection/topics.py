"""How well a message fits each of several topics, learned from a few texts on each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from interlock.nodes.clients.models.embeddings import Vectors, dots, unit

# Chosen on CLINC150's training split.
_SHARPNESS = 2
_RIDGE = 0.1
_CONTRAST = 1 / 3
# Fitting takes time in the cube of the number of texts.
_MAX_TEXTS = 3000
# A little below all-MiniLM-L6-v2's, so that its own cosines stay as they are.
_USUAL_SPREAD = 0.75
_LEAST_SPREAD = 0.01


class TopicFit(NamedTuple):
    """How well one message fits. Each list has an item for each topic."""

    scores: list[float]
    """What to rank by."""
    cosines: list[float]
    """The cosine to the topic's centroid."""


class Topics:
    """Scores a message's vector against each of a fixed set of topics.

    A topic's centroid says how near a message is. Kernel ridge regression over all the texts adds
    what tells neighbouring topics apart, which a centroid averages away.
    """

    def __init__(self, texts: Vectors, sizes: Sequence[int], stretch: float = 1) -> None:
        """Learn the topics from the vectors of their texts. This blocks.

        `texts` has a row per text, topic after topic, and `sizes` says how many each topic has.
        Every distance between two vectors is multiplied by `stretch`.
        """
        self._stretch = stretch
        self._centroids = unit(np.add.reduceat(texts, np.cumsum([0, *sizes[:-1]])))
        self._fitted: tuple[Vectors, Vectors] | None = None
        if len(texts) <= _MAX_TEXTS:
            labels = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=0)
            gram = self._kernel(texts @ texts.T)
            gram[np.diag_indices_from(gram)] += _RIDGE
            self._fitted = texts, np.linalg.solve(gram, labels).T.astype(np.float32, order="C")

    def fit(self, message: Vectors) -> TopicFit:
        """Return how well the message's vector fits each topic."""
        cosines = scores = stretch_cosines(dots(self._centroids, message), self._stretch)
        if self._fitted:
            texts, weights = self._fitted
            contrast = dots(weights, self._kernel(dots(texts, message)))
            scores = (1 - _CONTRAST) * cosines + _CONTRAST * contrast
        return TopicFit(scores.tolist(), cosines.tolist())

    def _kernel(self, cosines: Vectors) -> Vectors:
        """Return the regression's kernel: 1 for equal vectors, and falling as they differ."""
        return np.asarray(np.exp(_SHARPNESS * self._stretch * (cosines - 1)), dtype=np.float32)


def stretch_factor(sample: Vectors) -> float:
    """Return the factor that spreads an embedding model's cosines as widely as the default's.

    Routing's thresholds assume that spread, but some models put even unrelated texts above 0.7.
    `sample` holds that model's vectors of the follow-ups.
    """
    mean = sample.mean(axis=0)
    spread = 1 - float(mean @ mean)  # one minus the mean cosine of all pairs
    return max(1, _USUAL_SPREAD / max(spread, _LEAST_SPREAD))


def stretch_cosines(cosines: Vectors, stretch: float) -> Vectors:
    """Return the cosines with their distance from 1 multiplied by `stretch`."""
    return np.asarray(1 - stretch * (1 - cosines), dtype=np.float32)
