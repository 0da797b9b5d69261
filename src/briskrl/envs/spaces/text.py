"""Text as a fixed number of bits, by the hashing trick (Weinberger et al. 2009).

No vocabulary has to be known or saved, and every process gives the same bits.
"""

import functools
import itertools
import re
import zlib

import numpy as np

from briskrl.core.arrays import Bytes

BITS = 256
_SPELT = 16  # characters, so that a short code or a board in letters can be read place by place


@functools.lru_cache(maxsize=256)
def bits(text: str) -> Bytes:
    """One is set for each word, each pair of words, and each of the first characters.

    docs/export.md repeats this, for exported policies. Saved ones depend on it too.
    """
    words = re.findall(r"\w+|[^\w\s]", text)
    pairs = map(" ".join, itertools.pairwise(words))
    letters = (f"{place}:{letter}" for place, letter in enumerate(text[:_SPELT]))
    found = np.zeros(BITS, np.uint8)
    for feature in {*words, *pairs, *letters}:
        found[zlib.crc32(feature.encode(errors="replace")) % BITS] = 1
    found.flags.writeable = False
    return found
