"""Which of a user's columns plays which role."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from distrec.data.reading.formats.headers import BASKET_A_LINE, Layout, fold
from distrec.data.reading.formats.table import Table, shortened
from distrec.data.schema import BASKET, EVENT, ITEM, PRICE, QUANTITY, QUERY, RATING, STATUS, TIME, USER
from distrec.runtime.errors import InputError, did_you_mean
from distrec.runtime.settings import setting

Columns = dict[str, list[str]]  # role -> headers

NONE = "none"  # in place of a column's name, leaves a role unfilled
LIST_NAMES = ["items", "item_ids", "products", "product_ids", "skus"]
# Columns in which anything but a blank, a zero or a no marks a row that was not bought after all.
UNDONE_FLAGS = [
    form.format(word)
    for word in ("returned", "return", "refunded", "refund", "cancelled", "canceled", "cancel", "voided", "void")
    for form in ("is_{}", "{}_flag", "{}_at", "{}_date", *["{}"] * word.endswith("ed"))
]
# Names that can mean nothing else. A session may be a basket or a history, and `order` may be a position.
PLAIN_NAMES = {
    ITEM: "item_id item_code product product_id product_code sku sku_id lineitem_sku stock_code article_id movie_id "
    + " ".join(LIST_NAMES),
    BASKET: "basket_id order_id order_no order_number invoice invoice_id invoice_no invoice_number transaction_id "
    "receipt_id cart_id",
    USER: "user_id customer customer_id client_id member_id household_id shopper_id visitor_id",
    TIME: "timestamp datetime date event_time event_timestamp created_at ordered_at purchased_at order_date order_time "
    "invoice_date purchase_date transaction_date transaction_dt transaction_time transaction_timestamp",
    EVENT: "event_type event_name action_type action behavior behaviour behavior_type behaviour_type interaction_type "
    "activity_type",
    STATUS: "status order_status order_state financial_status payment_status line_status item_status "
    "transaction_status fulfillment_status fulfilment_status " + " ".join(UNDONE_FLAGS),
    RATING: "stars",
    QUANTITY: "qty lineitem_quantity item_quantity product_quantity order_quantity quantity_ordered qty_ordered units",
    PRICE: "unit_price item_price product_price lineitem_price price_per_unit price_each",
    QUERY: "query_id",
}
_LINE_TOTALS = "sales_value line_total lineitem_total line_amount line_value row_total item_total extended_price"
_IN_ORDERS = " If it is in a table of orders, join that with --set log.orders=FILE."
_NO_HEADER = " If it is text with no header line, name its columns in order, as in --set log.columns=user,item,time."


@dataclass(frozen=True)
class LogSettings:
    """How to read a log."""

    item_col: str | None = setting(None, "The column of item ids, if its name does not plainly say so.")
    basket_col: str | None = setting(
        None, "The column of basket ids, or `none`. Several, comma-separated, make one key."
    )
    user_col: str | None = setting(None, "The column of user ids, or `none`.")
    time_col: str | None = setting(
        None, "The column of times or positions, or `none`. Two, comma-separated, are a date and a time of day."
    )
    time_format: str | None = setting(None, "How times are written, such as %d/%m/%Y. By default it is worked out.")
    event_col: str | None = setting(None, "The column of event types, or `none`.")
    status_col: str | None = setting(None, "The column of orders' statuses, or `none`. Several are comma-separated.")
    rating_col: str | None = setting(None, "The column of ratings, for data.min_rating.")
    quantity_col: str | None = setting(None, "The column of quantities, or `none`.")
    price_col: str | None = setting(None, "The column of prices for one unit, or `none`.")
    weight_col: str | None = setting(None, "A column of numbers by which events weigh in training, for histories.")
    separator: str | None = setting(None, "What stands between fields. By default the first lines show it.")
    quotes: bool = setting(True, "Whether double quotes enclose values. If not, they are text like any other.")
    item_separator: str | None = setting(
        None, "What stands between items, where a row holds a list of them, or `none`."
    )
    columns: str | list[str] | None = setting(
        None, "Names for every column of a log with no header, as in `user,item`."
    )
    skip_lines: int | None = setting(
        None, "Lines to pass over unread, such as a header that log.columns replaces.", ge=0, le=50
    )
    sheets: str | None = setting(None, "The sheets of a workbook to read, if several hold a log, as in `2023,2024`.")
    sql: str | None = setting(None, "The query whose rows are the log, where that is a database.", min_length=1)
    orders: str | None = setting(
        None,
        "A table with a row for each order. Its columns, such as the user and time, are joined to the log's lines.",
    )
    fill_down: bool = setting(
        False, "Whether a row with no basket is in that of the row above, as under a spreadsheet's merged cells."
    )
    missing: str | list[str] | None = setting(None, "Values that stand for an empty field, as in `NULL,guest`.")
    real_ids: str | list[str] | None = setting(None, "Ids that only look like placeholders, as in `0,guest`.")
    exact_ids: bool = setting(
        False, "Whether twins such as `0125` and `125` stay apart, and a basket's id is never taken to be used again."
    )
    encoding: str = setting("utf-8", "The encoding of text files.")

    @property
    def layout(self) -> Layout:
        return Layout(self.separator, _listed(self.columns), self.skip_lines, self.sheets, self.quotes)

    @property
    def missing_values(self) -> list[str]:
        return _listed(self.missing)

    @property
    def real_values(self) -> list[str]:
        return _listed(self.real_ids)

    def column_for(self, role: str) -> str | None:
        return getattr(self, f"{role}_col", None) or None

    def expected_names(self, roles: Collection[str]) -> list[str]:
        """What the header may call these roles."""
        named = [name for role in roles if (name := self.column_for(role))]
        plain = [name for role in roles for name in PLAIN_NAMES[role].split()]
        return [*roles, *plain, *named, *(part for name in named for part in name.split(","))]


def flag_for(role: str) -> str:
    return f"--{role}-col" if role in (ITEM, BASKET, USER, TIME) else f"--set log.{role}_col"


def log_columns(table: Table, settings: LogSettings, filter_roles: Collection[str] = ()) -> Columns:
    """The columns that the user named, and for the other roles those whose names are plain."""
    no_header = "" if settings.columns else f"{_NO_HEADER} {BASKET_A_LINE}"
    named_only = [role for role in (EVENT, STATUS) if settings.column_for(role) and role not in filter_roles]
    roles = [ITEM, BASKET, USER, TIME, *filter_roles, *named_only]
    columns: Columns = {}
    for role in roles:
        if named := settings.column_for(role):
            is_off, may_be_several = _is_off(table, named), role in (BASKET, TIME, STATUS)
            advice = no_header + _IN_ORDERS * (role in (USER, TIME) and not settings.orders)
            columns[role] = [] if is_off else named_columns(table, named, flag_for(role), may_be_several, advice)
    # A part of a key is still free: with --basket-col customer_id,date these are also the user and the time.
    taken = [headers[0] for headers in columns.values() if len(headers) == 1]
    for role in roles:
        if role not in columns and (found := find_column(table, role) or plain_column(table, role, taken)):
            columns[role] = [found]
    if ITEM not in (columns := {role: columns[role] for role in roles if columns.get(role)}):
        raise missing_column(table, ITEM, f"Name the one that holds item ids with --item-col.{no_header}")
    for role in set(filter_roles) - set(columns):
        raise missing_column(table, role, f"Name one with {flag_for(role)}=COLUMN.")
    return columns


def has_item_column(table: Table, settings: LogSettings) -> bool:
    return bool(find_column(table, settings.item_col or ITEM) or plain_candidates(table, ITEM))


def query_columns(table: Table, settings: LogSettings) -> Columns:
    columns = {role: [found] for role in (QUERY, ITEM, TIME) if (found := column_like_logs(table, role, settings))}
    for role in (QUERY, ITEM):
        if role not in columns:
            raise missing_column(table, role, "A queries file needs columns named query and item.")
    return columns


def optional_column(table: Table, role: str, settings: LogSettings) -> str | None:
    """A log's quantity or price, or a query's user or event type."""
    if role in (USER, EVENT):
        return column_like_logs(table, role, settings)
    if named := settings.column_for(role):
        return None if _is_off(table, named) else named_columns(table, named, flag_for(role), may_be_several=False)[0]
    totals = [header for header in table.headers if role == PRICE and is_line_total(header)]
    return find_column(table, role) or plain_column(table, role) or next(iter(totals), None)


def is_line_total(header: str) -> bool:
    return fold(header) in map(fold, _LINE_TOTALS.split())


def column_like_logs(table: Table, role: str, settings: LogSettings) -> str | None:
    """In a table other than the log: the role's own name, or else the log's name for it, or else a plain one."""
    named = settings.column_for(role)
    return find_column(table, role) or (named and find_column(table, named)) or plain_column(table, role)


def find_column(table: Table, name: str) -> str | None:
    """The header that spells `name`, exactly or else but for case, spaces and underscores."""
    headers = table.headers
    found = [header for header in headers if header == name] or [h for h in headers if fold(h) == fold(name)]
    if len(found) > 1:
        raise InputError(f"{table.name} has {len(found)} columns named {name!r}. Rename all but one.")
    return found[0] if found else None


def named_columns(table: Table, named: str, flag: str, may_be_several: bool, advice: str = "") -> list[str]:
    """The columns that the user gave to `flag`."""
    if whole := find_column(table, named):  # a header may itself hold a comma
        return [whole]
    headers = []
    for name in named.split(",") if may_be_several else [named]:
        if not (found := find_column(table, name)):
            remedy = f"Give one of them to {flag}.{did_you_mean(name, table.headers) or advice}"
            raise missing_column(table, repr(name), remedy)
        headers.append(found)
    return headers


def plain_candidates(table: Table, role: str, taken: Collection[str] = ()) -> list[str]:
    """A file's own columns come before those of its folders or its orders: `timestamp` before `date=2021-04-03`."""
    names = set(map(fold, PLAIN_NAMES[role].split()))
    found = [header for header in table.headers if fold(header) in names and header not in taken]
    return [header for header in found if header in table.own_headers] or found


def plain_column(table: Table, role: str, taken: Collection[str] = ()) -> str | None:
    if len(found := plain_candidates(table, role, taken)) > 1:
        remedy = f"Name one {QUERY}" if role == QUERY else f"Choose one with {flag_for(role)}"
        remedy += f", or give it {NONE}" if role in (BASKET, USER, TIME, EVENT, QUANTITY) else ""
        listed = " and ".join(repr(header.strip()) for header in found)
        raise InputError(f"{table.name} has {len(found)} columns that could be the {role}: {listed}. {remedy}.")
    return found[0] if found else None


def missing_column(table: Table, name: str, remedy: str) -> InputError:
    headers = table.headers
    listed = ", ".join(shortened(header.strip()) for header in headers[:40]) + (", ..." if len(headers) > 40 else "")
    return InputError(f"{table.name} has no {name} column. Its columns are: {listed}. {remedy}")


def _is_off(table: Table, named: str) -> bool:
    return named.lower() == NONE and not find_column(table, named)


def _listed(values: str | Sequence[str] | None) -> list[str]:
    return [value.strip() for value in (values.split(",") if isinstance(values, str) and values else values or ())]
