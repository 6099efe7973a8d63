"""Which of many pictures look like this one? A shortlist, so that no one verifies all against all.

Each half of a descriptor is quantised on its own, which gives 65,536 visual words from two small
codebooks (Babenko and Lempitsky, 2012). Pictures are compared by their tf-idf weighted words.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import root_sift

_CENTRES = 256
_TRAINING_PICTURES = 32
_TRAINING_POINTS = 8000
_MAX_ENTRIES = 1_000_000
"""A query reads no more of the index. From about 20,000 pictures on, it drops its commonest words."""

Descriptors = NDArray[np.uint8]
Words = NDArray[np.uint16]


class WordIndex:
    """An inverted index of `count` pictures, whose descriptors are loaded one at a time."""

    def __init__(self, descriptors_of: Callable[[int], Descriptors], count: int) -> None:
        spread = np.unique(np.linspace(0, count - 1, min(count, _TRAINING_PICTURES)).astype(int))
        sample = np.concatenate([np.zeros((1, 128), np.uint8), *map(descriptors_of, spread.tolist())])
        sample = np.random.default_rng(0).permutation(sample)[:_TRAINING_POINTS]
        self._codebooks = [_codebook(half) for half in np.hsplit(root_sift(sample), 2)]
        self.words = [self.words_of(descriptors_of(picture)) for picture in range(count)]
        every = np.concatenate([np.zeros(0, np.uint16), *self.words])
        pictures = np.repeat(np.arange(count, dtype=np.int32), [len(words) for words in self.words])
        self._pictures = pictures[np.argsort(every, kind="stable")]
        self._counts = np.bincount(every, minlength=_CENTRES**2)
        self._starts = np.cumsum(self._counts) - self._counts
        self._weights = np.log((count + 1) / np.maximum(self._counts, 1)) ** 2
        self._norms = np.sqrt([self._weights[words].sum() + 1e-9 for words in self.words])

    def words_of(self, descriptors: Descriptors) -> Words:
        first, second = map(_nearest, np.hsplit(root_sift(descriptors), 2), self._codebooks)
        return np.unique(first * _CENTRES + second).astype(np.uint16)

    def likeness(self, words: Words) -> NDArray[np.float64]:
        """The cosine between these words and each picture's."""
        words = words[np.argsort(self._counts[words], kind="stable")]
        words = words[np.cumsum(self._counts[words]) <= _MAX_ENTRIES]
        counts, weights = self._counts[words], self._weights[words]
        firsts = self._starts[words] + counts - np.cumsum(counts)
        entries = np.repeat(firsts, counts) + np.arange(counts.sum())
        shared = np.bincount(self._pictures[entries], np.repeat(weights, counts), len(self.words))
        return shared / (self._norms * np.sqrt(weights.sum() + 1e-9))


def _codebook(points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Two rounds of k-means from the first points. More rounds shortlist no better."""
    centres = points[:_CENTRES].copy()
    for _ in range(2):
        members = np.eye(len(centres), dtype=np.float32)[_nearest(points, centres)]
        centres = (members.T @ points + centres) / (members.sum(axis=0)[:, None] + 1)
    return centres


def _nearest(points: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.intp]:
    return (points @ centres.T - 0.5 * (centres * centres).sum(axis=1)).argmax(axis=1)
