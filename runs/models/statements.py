"""SQL that is built once, for the steps that every attempt takes.

The ORM takes several times as long to build a statement as the database takes to run it.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar, TypeVarTuple, cast

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Field, Model, QuerySet

# Numbers from here up stand for a query's arguments while it is built.
_STAND_IN = 2_000_000_000
_MAX_PARAMETERS = 999
Numbers = TypeVarTuple("Numbers")
Row = TypeVar("Row")


def prepared(build: Callable[[*Numbers], "QuerySet[Any, Row]"]) -> Callable[[*Numbers], list[Row]]:
    """For a `values_list`, or whole rows of one model.

    `build` runs once, so it must not read the clock. Its arguments are integers, which it only compares with columns.
    """

    @cache
    def built() -> tuple[Any, str, Sequence[Any], Any]:
        stand_ins = range(_STAND_IN, _STAND_IN + len(inspect.signature(build).parameters))
        compiler = cast(Any, build)(*stand_ins).query.get_compiler(DEFAULT_DB_ALIAS)
        sql, parameters = compiler.as_sql()
        return compiler, sql, parameters, compiler.get_converters([column for column, *_ in compiler.select])

    def run(*numbers: *Numbers) -> list[Any]:
        (compiler, sql, parameters, converters), given = built(), dict(enumerate(cast(Any, numbers), _STAND_IN))
        with connection.cursor() as cursor:
            cursor.execute(sql, [given.get(value, value) for value in parameters])
            rows = compiler.apply_converters(cursor.fetchall(), converters)
        if compiler.query.default_cols:
            return [compiler.query.model.from_db(DEFAULT_DB_ALIAS, (), row) for row in rows]
        return list(map(tuple, rows))

    return run


def insert(model: type[Model], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """The values must be in the form that the database stores."""
    names, places = ", ".join(map(connection.ops.quote_name, columns)), ", ".join(["%s"] * len(columns))
    # With `executemany`, SQLite's driver would give up the interpreter's lock for each row, and queue to get it back.
    at_once = _MAX_PARAMETERS // len(columns)
    for some in (rows[start : start + at_once] for start in range(0, len(rows), at_once)):
        values = ", ".join([f"({places})"] * len(some))
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {model._meta.db_table} ({names}) VALUES {values}", list(chain(*some)))


def save(row: Model, names: Sequence[str]) -> None:
    """Write one or more fields, which hold plain values, of a row that is known to exist."""
    database = connections[DEFAULT_DB_ALIAS]
    fields = [cast("Field[Any, Any]", row._meta.get_field(name)) for name in names]
    settings = ", ".join(f"{database.ops.quote_name(str(field.column))} = %s" for field in fields)
    values = [field.get_db_prep_save(getattr(row, field.attname), database) for field in fields]
    with database.cursor() as cursor:
        cursor.execute(f"UPDATE {row._meta.db_table} SET {settings} WHERE id = %s", [*values, row.pk])
