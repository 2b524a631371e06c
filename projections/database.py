"""A lab's tables, built-in and custom, and queries on them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import msgspec

from scoreledger.errors import InputError, did_you_mean, system_error
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.services import HeadWatcher, judge_service
from scoreledger.lab.trusted_folders import is_trusted, why_untrusted
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.sql import complaint, connect
from scoreledger.projections.custom.incremental import state_file
from scoreledger.projections.custom.publishing import Publishable, publishable
from scoreledger.projections.custom.tables import CustomTables, missing_table
from scoreledger.projections.failure_rules import read_own_rules
from scoreledger.projections.metrics.macros import define_macros
from scoreledger.projections.query_result import Rows
from scoreledger.projections.review.own_rules import read_flag_rules
from scoreledger.projections.selection import Selection
from scoreledger.projections.tables.lazy_tables import Catalog
from scoreledger.projections.tables.loader import LoadedLog, load
from scoreledger.projections.tables.schema import TABLES, AsOf, define_tables, narrowed_tables
from scoreledger.projections.tables.segments import LogSegment

if TYPE_CHECKING:
    from pandas import DataFrame

_NARROWED = "narrowed"
# In a small lab, a copy of one of these views costs less than planning it twice.
_READ_OFTEN = ("results", "episodes", "episode_tags", "submissions", "failures")


class Database:
    """`rows` makes the built-in tables that a query reads. A user's query needs `ready_for`."""

    def __init__(
        self,
        loaded: LoadedLog,
        lab: LabFolder | None = None,
        as_of: AsOf | None = None,
        *,
        reward: str | None = None,
        for_others: bool = False,
    ) -> None:
        """`reward` chooses among a verifier's named rewards. `for_others` withholds the scorers'
        notes that a bundle would."""
        self.as_of = as_of
        self.reward = reward
        self.is_live = loaded.is_live
        self.is_partial = loaded.is_partial
        self.anchor = loaded.anchor
        self.connection = connect(is_small=loaded.is_small)
        self._loaded = loaded  # it holds the cache's files open
        self._report_cache = None if loaded.segments or as_of or for_others else loaded.cache
        self._state_file = None
        if lab and loaded.cache and not for_others:  # whose events would lack some notes
            self._state_file = partial(state_file, lab, loaded.cache.manifest.redactions)
        self._catalog = Catalog(self.connection)
        self._metrics: list[str] = []  # those that are defined
        self._own_folder = lab.projections if lab else None
        self.untrusted = why_untrusted(lab) if lab and not is_trusted(lab) else None
        self.own_rules = read_own_rules(self._own_folder, self.connection, self.untrusted)
        self.own_flag_rules = read_flag_rules(self._own_folder, self.connection, self.untrusted)
        self.custom = self._custom_tables("main")
        self._narrowed: tuple[Selection, CustomTables] | None = None
        define_tables(
            self._catalog,
            loaded,
            self.own_rules,
            self.own_flag_rules.rules,
            as_of,
            reward=reward,
            for_others=for_others,
        )
        if loaded.is_small:
            self._catalog.compute_once("log", _READ_OFTEN)
        if reward is not None:
            self._check_reward(reward)

    @classmethod
    async def of(
        cls,
        source: Source,
        as_of: AsOf | None = None,
        *,
        reward: str | None = None,
        for_others: bool = False,
    ) -> "Database":
        lab = source.place if isinstance(source.place, LabFolder) else None
        try:
            async with load(source) as loaded:
                return cls(loaded, lab, as_of, reward=reward, for_others=for_others)
        except OSError as error:
            raise system_error(error) from error

    @classmethod
    def empty(cls) -> "Database":
        with LogSegment(0) as nothing:
            return cls(LoadedLog(None, [nothing], LabState, is_live=False))

    @cached_property
    def state(self) -> LabState:
        """As of now, whatever the tables are as of."""
        return self._loaded.state()

    def rows(self, query: str) -> Rows:
        """Values of the type JSON come back decoded."""
        with self._explained():
            relation = self._relation(query)
            if relation is None:
                return Rows([], [])
            columns, types = relation.columns, list(map(str, relation.types))
            if any("TIME ZONE" in type_ for type_ in types):  # Python would need pytz for them
                casts = ["::VARCHAR" if "TIME ZONE" in type_ else "" for type_ in types]
                relation = relation.project(", ".join(f"#{i}{c}" for i, c in enumerate(casts, 1)))
            values = relation.fetchall()
        if "JSON" in types and values:
            by_column = zip(types, zip(*values, strict=True), strict=True)
            decoded = (map(_decoded, cells) if of == "JSON" else cells for of, cells in by_column)
            values = list(zip(*decoded, strict=True))
        return Rows(columns, values)

    def summary(self, make: "Callable[[Database, Selection], Rows]", selection: Selection) -> Rows:
        """The rows of one of our reports, which is worked out once while the lab stays the same."""
        if self._report_cache is None:
            return make(self, selection)
        key = (
            make.__name__,
            self.is_live,
            self.own_rules,
            self.own_flag_rules,
            self.reward,
            selection.in_order(),
        )
        return self._report_cache.cached_report(key, lambda: make(self, selection))

    def frame(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> "DataFrame":
        import pandas

        with self._explained():
            relation = self._relation(query, parameters)
            frame: DataFrame = pandas.DataFrame() if relation is None else relation.df()
        return frame

    def ready_for(self, query: str) -> str:
        """Makes the tables and metrics that a user's query may mean, and returns the query."""
        if not query.strip(" \t\r\n;"):
            raise InputError(f"the query is empty: select from {', '.join(TABLES)}")
        with self._explained():
            self.custom.prepare(query)
        return query

    def narrowed(self, selection: Selection) -> CustomTables:
        """The custom tables as they are when made from the selected episodes alone, in a schema
        that also has the built-in tables of those. They last until the next call."""
        if selection.episodes is None:
            return self.custom
        if self._narrowed is None or self._narrowed[0] != selection:
            self.connection.execute(f"DROP SCHEMA IF EXISTS {_NARROWED} CASCADE")
            self._catalog.add(_NARROWED, narrowed_tables(selection))
            self._narrowed = selection, self._custom_tables(_NARROWED)
        return self._narrowed[1]

    def with_metrics(self, query: str) -> str:
        """Defines the metrics that one of our own queries calls, and returns the query."""
        self._metrics += define_macros(self.connection, query, self._metrics)
        return query

    def contents(self) -> Rows:
        """What each table holds, or where it comes from, or why it is broken."""
        made = filter(self.custom.make, self.custom.unasked)
        found = TABLES | {name: str(self.custom.files[name]) for name in made}
        found |= dict.fromkeys(
            self.custom.bundled, "SQL that the bundle carries, and is not signed"
        )
        found |= {name: f"broken: {problem}" for name, problem in self.custom.problems.items()}
        return Rows(("table", "description"), list(found.items()))

    def publishable(self, names: Sequence[str], selection: Selection) -> Publishable:
        """Which of these projections a bundle's reader could recompute, and why not the rest."""
        rules = {"failure": self.own_rules.rules, "flag": self.own_flag_rules.rules}
        return publishable(self.narrowed(selection), names, [one for one in rules if rules[one]])

    def _custom_tables(self, schema: str) -> CustomTables:
        return CustomTables(
            self._own_folder,
            self._catalog,
            schema,
            self.untrusted,
            source=self._loaded.source,
            bundled=self._loaded.projections,
            is_of_the_past=self.as_of is not None,
            state_file=self._state_file,
        )

    def _relation(self, query: str, parameters: object = None) -> duckdb.DuckDBPyRelation:
        self._catalog.prepare(query)
        return self.custom.making_missing(lambda: self.connection.sql(query, params=parameters))

    def _check_reward(self, reward: str) -> None:
        query = "SELECT DISTINCT unnest(map_keys(ending.rewards)) FROM log.results"
        names = sorted({"reward", *(name for (name,) in self.rows(query).values)})
        if reward not in names:
            fix = did_you_mean(reward, names, f"choose from {', '.join(names)}")
            raise InputError(f"no episode has a reward named {reward!r}: {fix}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns DuckDB's errors into ours."""
        try:
            yield
        except (duckdb.Error, UnicodeError) as error:
            problem = complaint(error)
            if missing := missing_table(problem):
                if broken := self.custom.problems.get(missing[1].lower()):
                    raise InputError(broken) from error
                names = [*TABLES, *self.custom.names]
                fix = did_you_mean(missing[1], names, "`scoreledger sql` describes them")
                problem = f"no table {missing[1]}: the tables are {', '.join(names)}; {fix}"
            raise InputError(f"the query failed: {problem}") from error


class DatabaseWatcher:
    """Keeps a lab's or a bundle's tables current. While nothing changes, it starts no server."""

    def __init__(self, source: Source, reward: str | None = None) -> None:
        self.source = source
        self._reward = reward
        self._loaded: tuple[str, Database | None] | None = None
        self._head_watcher: HeadWatcher | None = None

    def version(self) -> str:
        """It changes whenever the tables may have. An acknowledged event is in the log's files."""
        place, marks = self.source.place, list[object]()
        if isinstance(place, Path):
            paths = [place]
        elif isinstance(place, RemoteLab):
            self._head_watcher = self._head_watcher or HeadWatcher(place)
            paths = sorted(place.projections.glob("*"))
            marks.append(self._head_watcher.last_message())
        else:
            own = sorted(place.projections.glob("*"))
            paths = [*place.log_blocks(), place.checkpoint, place.public_key, *own]
            marks.append(is_trusted(place))
            with suppress(OSError):
                marks.append(judge_service(place).has_users())
        for path in filter(lambda path: path.name != "__pycache__", paths):
            with suppress(OSError):
                status = path.stat()
                marks.append((path.name, status.st_size, status.st_mtime_ns))
        return sha256(ascii(marks).encode()).hexdigest()[:16]

    def current(self) -> tuple[str, Database | None]:
        """Returns a version, and tables at least that new. None if there is no lab yet."""
        version, place = self.version(), self.source.place
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = None
            exists = isinstance(place, Path) or place.exists()
            database = (
                asyncio.run(Database.of(self.source, reward=self._reward)) if exists else None
            )
            self._loaded = version, database
        return self._loaded


def _decoded(value: str | None) -> object:
    try:
        return None if value is None else msgspec.json.decode(value)
    except msgspec.DecodeError:  # DuckDB's JSON may hold NaN
        return value
