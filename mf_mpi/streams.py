"""Names for the random streams that one seed feeds. The numbers are part of what a seed means."""

from enum import IntEnum


class Stream(IntEnum):
    USER_START = 1
    ITEM_START = 2
    CELLS = 3
    ORDER = 4
    COLUMNS = 5
    NEGATIVES = 6
    FOLDS = 7
    GENERATE = 8
    HELD_USERS = 9
    HELD_EVENTS = 10
