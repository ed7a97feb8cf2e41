"""Numbers the distinct integers of an array. Local."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import GOLDEN


def number_keys(keys: Array) -> tuple[Array, Array]:
    """Return each 64-bit key's int32 code, and the position where each code first appears."""
    keys = np.require(keys, requirements=["C", "W"]).view(np.uint64)
    codes, firsts, bits = np.empty(len(keys), np.int32), np.empty(0, np.int64), 12
    done = 0
    while done < len(keys):  # until the table is large enough
        slots, slot_codes = np.empty(2**bits, np.uint64), np.full(2**bits, -1, np.int32)
        known, firsts = len(firsts), np.resize(firsts, 2 ** (bits - 1))
        done, known = _fill(keys, done, codes, firsts, known, slots, slot_codes, 64 - bits)
        firsts, bits = firsts[:known], bits + 2
    return codes, firsts


@compiled()
def close_gaps(codes: Array, size: int) -> Array:
    """Renumber codes under `size` in place, in their order; return those that occurred."""
    new_codes = np.zeros(size, np.int32)
    for code in codes:
        new_codes[np.uint32(code)] = 1
    used = np.flatnonzero(new_codes)
    for new, code in enumerate(used):
        new_codes[code] = new
    if len(used) < size:
        for n in range(len(codes)):
            codes[n] = new_codes[np.uint32(codes[n])]
    return used


@compiled(inline="always")
def _slot(key: np.uint64, slots: Array, slot_codes: Array, shift: int) -> np.uint64:
    slot = (key * GOLDEN) >> np.uint64(shift)
    while slot_codes[slot] >= 0 and slots[slot] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@compiled()
def _fill(
    keys: Array,
    start: int,
    codes: Array,
    firsts: Array,
    known: int,
    slots: Array,
    slot_codes: Array,
    shift: int,
) -> tuple[int, int]:
    """Go on from `start` until `firsts` is full; return the keys done and the codes given."""
    for code in range(known):
        slot = _slot(keys[firsts[code]], slots, slot_codes, shift)
        slots[slot], slot_codes[slot] = keys[firsts[code]], code
    for position in range(start, len(keys)):
        slot = _slot(keys[position], slots, slot_codes, shift)
        if slot_codes[slot] < 0:
            if known == len(firsts):
                return position, known
            slots[slot], slot_codes[slot], firsts[known] = keys[position], known, position
            known += 1
        codes[position] = slot_codes[slot]
    return len(keys), known
