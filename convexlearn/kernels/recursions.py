"""The compiled dynamic programs of the string and tree kernels, for each pair of a block."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled


@compiled
def subsequences(
    codes: Indices, ends: Indices, left: Indices, right: Indices, length: int, decay: float
) -> Array:
    """Return the subsequence kernel between the strings numbered `left` and `right`.

    String k has the letters codes[ends[k]:ends[k + 1]].
    """
    block = np.zeros((len(left), len(right)))
    for b in range(len(right)):
        t = codes[ends[right[b]] : ends[right[b] + 1]]
        # Entry (level, j): common subsequences of `level` letters in the part of s read so far and
        # t[:j], decayed to the ends of both.
        table = np.empty((length, len(t) + 1))
        for a in range(len(left)):
            table[0] = 1.0
            table[1:] = 0.0
            total = 0.0
            for letter in codes[ends[left[a]] : ends[left[a] + 1]]:
                for j in range(len(t)):
                    total += (t[j] == letter) * table[length - 1, j]
                for level in range(length - 1, 0, -1):
                    running = 0.0
                    for j in range(len(t)):
                        running = decay * (running + (t[j] == letter) * decay * table[level - 1, j])
                        table[level, j + 1] = decay * table[level, j + 1] + running
            block[a, b] = decay * decay * total
    return block


@compiled
def fragments(
    productions: Indices,
    children: Indices,
    child_ends: Indices,
    tree_ends: Indices,
    left: Indices,
    right: Indices,
    decay: float,
    stop: float,
) -> Array:
    """Return the tree kernel between the trees numbered `left` and `right` of a `Forest`.

    `stop` is one where a fragment may end at an inner node, and otherwise zero.
    """
    block = np.zeros((len(left), len(right)))
    for a in range(len(left)):
        for b in range(len(right)):
            s = tree_ends[left[a]]
            t = tree_ends[right[b]]
            common = np.zeros((tree_ends[left[a] + 1] - s, tree_ends[right[b] + 1] - t))
            for i in range(common.shape[0]):
                for j in range(common.shape[1]):
                    if productions[s + i] == productions[t + j]:
                        value = decay
                        first = child_ends[s + i]
                        second = child_ends[t + j]
                        for c in range(child_ends[s + i + 1] - first):
                            value *= stop + common[children[first + c], children[second + c]]
                        common[i, j] = value
                        block[a, b] += value
    return block
