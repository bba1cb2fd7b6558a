"""How well a message fits each of several topics, learned from a few texts on each."""

from collections.abc import Sequence

import numpy as np

from interlock.nodes.clients.models.embeddings import Vectors, dots, unit

# Chosen on CLINC150's training split.
_SHARPNESS = 2
_RIDGE = 0.1
_CONTRAST = 1 / 3
# Fitting takes time in the cube of the number of texts.
_MOST_TEXTS = 3000
# A little below all-MiniLM-L6-v2's, so that its own cosines stay as they are.
_USUAL_SPREAD = 0.75
_LEAST_SPREAD = 0.01


class Topics:
    """A topic's centroid says how near a message is. Kernel ridge regression over all the texts
    adds what tells neighbouring topics apart, which a centroid averages away.
    """

    def __init__(self, texts: Vectors, sizes: Sequence[int], stretch: float = 1) -> None:
        """`texts` has a row per text, topic after topic. Fitting blocks.

        Every distance between two vectors is multiplied by `stretch`.
        """
        self._stretch = stretch
        self._centroids = unit(np.add.reduceat(texts, np.cumsum([0, *sizes[:-1]])))
        self._fitted: tuple[Vectors, Vectors] | None = None
        if len(texts) <= _MOST_TEXTS:
            labels = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=0)
            gram = self._kernel(texts @ texts.T)
            gram[np.diag_indices_from(gram)] += _RIDGE
            self._fitted = texts, np.linalg.solve(gram, labels).T.astype(np.float32, order="C")

    def fit_of(self, message: Vectors) -> tuple[list[float], list[float]]:
        """For each topic: a score to rank by, and the cosine to its centroid."""
        cosines = scores = stretched(dots(self._centroids, message), self._stretch)
        if self._fitted:
            texts, weights = self._fitted
            contrast = dots(weights, self._kernel(dots(texts, message)))
            scores = (1 - _CONTRAST) * cosines + _CONTRAST * contrast
        return scores.tolist(), cosines.tolist()

    def _kernel(self, cosines: Vectors) -> Vectors:
        return np.asarray(np.exp(_SHARPNESS * self._stretch * (cosines - 1)), dtype=np.float32)


def stretch_of(sample: Vectors) -> float:
    """Return the factor that spreads an embedding model's cosines as widely as the default's.

    Routing's thresholds assume that spread, but some models put even unrelated texts above 0.7.
    `sample` holds that model's vectors of the follow-ups.
    """
    mean = sample.mean(axis=0)
    spread = 1 - float(mean @ mean)  # one minus the mean cosine of all pairs
    return max(1, _USUAL_SPREAD / max(spread, _LEAST_SPREAD))


def stretched(cosines: Vectors, stretch: float) -> Vectors:
    return np.asarray(1 - stretch * (1 - cosines), dtype=np.float32)
