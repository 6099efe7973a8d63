import numpy as np

from ispw_tools.align import retrieval


def test_a_query_that_reads_part_of_the_index_still_finds_its_picture(monkeypatch):
    rng = np.random.default_rng(0)
    pictures = rng.exponential(20, (120, 300, 128)).clip(0, 255).astype(np.uint8)
    index = retrieval.WordIndex(pictures.__getitem__, len(pictures))
    words = index.words_of(np.vstack([pictures[7, :100], rng.permuted(pictures[8], axis=1)]))
    whole = index.likeness(words)
    monkeypatch.setattr(retrieval, "_MAX_ENTRIES", 60)
    part = index.likeness(words)
    assert whole.argmax() == part.argmax() == 7
    assert np.count_nonzero(part) <= 60 < np.count_nonzero(whole)
