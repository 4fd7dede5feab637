"""The words by which shops tell a purchase from what is none, in a column of event types or of statuses."""

import re
from enum import Enum, auto


class Meaning(Enum):
    PURCHASE = auto()
    INTEREST = auto()  # a view, a like or an item put in a cart
    REMOVAL = auto()  # from a cart or a list
    RETURN = auto()  # undoes a purchase


# Each is matched against a value's letters and digits alone, in lower case.
_NOUN = "(?:product|item|order|page|details?|content|line)*"
_LIST = "(?:shopping)?(?:cart|basket|bag|wishlist|list|favou?rites?)"
_UNDONE = (
    "return(?:ed|s)?|refund(?:ed|s)?|cancel(?:l?ed|l?ation)?|void(?:ed)?|revers(?:ed|al)|chargeback|credit(?:note|memo)"
)
_EVENTS = {
    Meaning.PURCHASE: "(?:re)?purchased?|purchases|purchasecompleted?|buy|bought|order(?:ed|s)?|sales?|sold"
    "|transaction|paid|invoice|conversion|placed|completed|checkoutcompleted?|completed?(?:checkout|purchase|payment)",
    Meaning.INTEREST: "view(?:ed|s)?(?:itemlist|cart|promotion|searchresults)?|pv|details?|click(?:ed|s)?|impressions?"
    "|select(?:promotion)?|search(?:ed)?|browsed?|visit|scroll|sessionstart|firstvisit|userengagement|liked?|fav|saved?"
    "|bookmark(?:ed)?|follow(?:ed)?|shared?|comment(?:created|ed)?|review(?:ed)?|rated?|rating|compare|atc|added|add"
    f"|(?:add(?:ed)?(?:to)?)?{_LIST}(?:add(?:ed)?|view(?:ed)?|s)?|(?:begin|start|initiate)?checkout(?:started)?"
    "|add(?:payment|shipping)info",
    Meaning.REMOVAL: f"(?:removed?|deleted?)(?:from)?(?:{_LIST})?|{_LIST}(?:removed?|removal|deleted?)"
    "|un(?:like|follow|fav)|dislike",
    Meaning.RETURN: _UNDONE,
}
_STATUSES = {
    Meaning.PURCHASE: "(?:partial(?:ly)?)?(?:paid|shipped|fulfilled|delivered)"
    "|partial(?:ly)?(?:refund(?:ed)?|returned)?|confirmed|processing|processed|pending(?:payment)?|placed|ordered"
    "|completed?|new|open|closed|created|approved|dispatched|in(?:transit|progress)|sold|sale|purchased?"
    "|authori[sz]ed|captured|settled|succe(?:ss|ssful|eded)|ok|done|finished|invoiced|sent"
    "|unfulfilled|unshipped|shipping|(?:on)?hold|holded|packed|picked(?:up)?|collected|received|accepted"
    "|awaiting(?:payment|fulfill?ment|shipment|pickup)|readyfor(?:pickup|collection)|outfordelivery|backorder(?:ed)?|kept",
    Meaning.RETURN: f"(?:fully)?(?:{_UNDONE})(?:by[a-z]+|toseller|tosender|requested)?|rejected"
    "|(?:payment)?(?:failed|declined)|denied|expired|abandoned|draft|fraud|deleted|restocked|unavailable",
}
_PATTERNS = [
    {meaning: re.compile(f"(?:wc)?{_NOUN}(?:{words}){_NOUN}") for meaning, words in each.items()}
    for each in (_EVENTS, _STATUSES)
]


def meaning_of_event(name: str) -> Meaning | None:
    """None where the word is not plain."""
    found = _meanings(name, _PATTERNS[0])
    return found[-1] if found else None  # `order viewed` is a view


def meaning_of_status(name: str) -> Meaning | None:
    """PURCHASE where the order stands, RETURN where it does not, and None where the word is not plain."""
    return next(iter(_meanings(name, _PATTERNS[1])), None)


def _meanings(name: str, patterns: dict[Meaning, re.Pattern[str]]) -> list[Meaning]:
    letters = re.sub(r"[\W_]", "", name).lower()
    return [meaning for meaning, pattern in patterns.items() if pattern.fullmatch(letters)]
