"""The names of columns and slices."""

# An event log, once read.
ITEM = "item"
BASKET = "basket"
USER = "user"
TIME = "time"
EVENT = "event"
STATUS = "status"
RATING = "rating"
QUANTITY = "quantity"  # negative for a return
PRICE = "price"  # of one unit
WEIGHT = "weight"
IS_TARGET, IS_OWNED = "is_target", "is_owned"  # by the event's type: whether it is predicted, and bars its item
USABLE = "usable"  # false for a row that shows only that its user has seen its item

# Recommendation lists.
QUERY = "query"
RANK = "rank"
SCORE = "score"
SOURCE = "source"
ARM = "arm"  # of an experiment

# Shards, vocabularies and item vectors.
ITEMS = "items"
SEEN = "seen"
COUNT = "count"
VECTOR = "vector"

# What a row of the shards is.
BASKETS = "baskets"
HISTORIES = "histories"

# Slices of a log, from the earliest to the latest.
TRAIN = "train"
RANKER = "ranker"
VALIDATION = "validation"
TEST = "test"
HELD_OUT = (RANKER, VALIDATION, TEST)
SLICES = (TRAIN, *HELD_OUT)
STORE, START, END = "store", "start", "end"  # of an offer
