"""Which plans make up one sweep's result, what it is called, and which episodes are superseded.

Running an edited sweep again, or importing a job that has changed, logs another plan. Users see
those plans as one sweep, whose latest state counts.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import msgspec
from msgspec.structs import replace

from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import EpisodeImported, ImportedJob
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweeps import Sweep

# The names of plans that the user did not name.
PLAIN_RUN = "run"
PYTHON_RUN = "python"
PLUGIN_EXECUTOR = "harbor-plugin"
SHORT_ID_CHARS = 8


class SweepGroup(msgspec.Struct):
    name: str  # no other group has it
    sweeps: list[str]  # the latest plan comes last
    superseded: set[str] = set()
    job: ImportedJob | None = None  # as it was when it was last imported whole
    key: tuple[str, str] = ("", "")  # its plans' name and identity
    long_name: str = ""  # for when another group's plans have the same name

    def current_episodes(self, state: LabState) -> list[str]:
        """The ids of those that are not superseded, in the order of its plans."""
        planned = dict.fromkeys(id_ for one in self.sweeps for id_ in state.sweeps[one].specs)
        return [id_ for id_ in planned if id_ not in self.superseded]

    def never_begun(self, state: LabState) -> int:
        """How many trials of an imported job have no folder, and so are no episodes."""
        if not (self.job and self.job.planned):
            return 0
        begun = len(self.current_episodes(state)) + state.sweeps[self.sweeps[-1]].withheld
        return max(self.job.planned - begun, 0)


def sweep_groups(state: LabState) -> Sequence[SweepGroup]:
    """Worked out once for as long as the plans stay the same, so callers must not change them."""
    if state.to_regroup:
        state.known_groups, state.to_regroup = _regroup(state), set()
    return state.known_groups


def sweep_names(state: LabState) -> dict[str, str]:
    """What each plan goes by, by its id."""
    return {id_: group.name for group in sweep_groups(state) for id_ in group.sweeps}


def is_overtaken(state: LabState, sweep_id: str) -> bool:
    """Whether a later plan has superseded some of this one's episodes."""
    sweep = state.sweeps[sweep_id]
    # This spares a loop of `Lab.run` from going through the whole lab at each call.
    may_be = job_key_of(state, sweep) or any(
        spec.stream or len(state.task_versions[spec.task]) > 1 for spec in sweep.specs.values()
    )
    if not may_be or next(reversed(state.plan_order)) == sweep_id:
        return False
    return not _group_of(state, sweep_id).superseded.isdisjoint(sweep.specs)


def inherited_cap(state: LabState, sweep_id: str) -> float | None:
    """A sweep keeps its cap when it is planned anew, as with more attempts."""
    sweep = state.sweeps[sweep_id]
    # As above: only plans of one name can be one sweep.
    if not (sweep.is_planned and sweep.plan.name in state.capped_names):
        return None
    caps = (state.sweeps[id_].cap_usd for id_ in reversed(_group_of(state, sweep_id).sweeps))
    return next(filter(None, caps), None)


def job_key(job_id: str, variant: int = 0) -> str:
    """What stands for another tool's job on the log."""
    return digest([job_id, variant])[:32]


def job_key_of(state: LabState, sweep: Sweep) -> str | None:
    """Of a job that was imported, or recorded by the Harbor plugin."""
    if sweep.plan.job:
        return sweep.plan.job.key
    if sweep.is_imported:  # in format 1, only its trials say
        return next((one.job for id_ in sweep.specs if (one := _import_of(state, id_))), None)
    first = next(iter(sweep.specs.values()), None)
    return job_key(first.key) if first and first.key and first.executor == PLUGIN_EXECUTOR else None


def arm_of(spec: EpisodeSpec) -> bytes:
    """The agent and its settings. Not the budget, since editing a task may change that."""
    agent = (spec.agent, spec.agent_digest, spec.model, spec.settings)
    return msgspec.json.encode([agent, spec.isolation, spec.evidence], order="sorted")


def _group_of(state: LabState, sweep_id: str) -> SweepGroup:
    return next(one for one in sweep_groups(state) if sweep_id in one.sweeps)


def _regroup(state: LabState) -> list[SweepGroup]:
    """A group whose plans have not changed is kept, and they are not even loaded."""
    known = {id_: one for one in state.known_groups for id_ in one.sweeps}
    plans_by_key = defaultdict[tuple[str, str], list[str]](list)
    for id_ in state.plan_order:
        if id_ in state.to_regroup:
            plans_by_key[state.sweeps[id_].plan.name, _identity(state, state.sweeps[id_])] += [id_]
        else:
            plans_by_key[known[id_].key] += [id_]
    groups_by_name = Counter(name for name, _ in plans_by_key)
    groups = []
    for key, sweep_ids in plans_by_key.items():
        is_kept = state.to_regroup.isdisjoint(sweep_ids) and known[sweep_ids[0]].sweeps == sweep_ids
        group = known[sweep_ids[0]] if is_kept else _group(state, key, sweep_ids)
        groups.append(
            replace(group, name=group.long_name if groups_by_name[key[0]] > 1 else key[0])
        )
    return groups


def _group(state: LabState, key: tuple[str, str], sweep_ids: list[str]) -> SweepGroup:
    plans = [state.sweeps[id_] for id_ in sweep_ids]
    group = SweepGroup(key[0], sweep_ids, key=key, long_name=_long_name(state, sweep_ids))
    if len(plans) > 1:
        group.superseded = _superseded(state, [plan for plan in plans if plan.is_planned])
    for job in (plan.plan.job for plan in plans):
        if job and job.is_whole:
            group.job = job
    return group


def _identity(state: LabState, sweep: Sweep) -> str:
    """Tells apart different jobs whose plans have the same name."""
    if (key := job_key_of(state, sweep)) or sweep.plan.name not in (PLAIN_RUN, PYTHON_RUN):
        return key or ""
    # A program runs its tasks one call at a time, so only a command's tasks are part of it.
    by_task = sweep.plan.name == PLAIN_RUN
    parts = {(arm_of(one), _tags(one), by_task and one.task) for one in sweep.specs.values()}
    return digest(sorted(map(repr, parts)))


def _long_name(state: LabState, sweep_ids: list[str]) -> str:
    first_id = min(sweep_ids, key=lambda id_: state.sweeps[id_].planned_at)
    first = state.sweeps[first_id]
    words = [first.plan.name]
    if first.plan.name == PLAIN_RUN and not first.is_imported:
        tasks = {spec.task for spec in first.specs.values()}
        words += tasks if len(tasks) == 1 else [f"{len(tasks)}-tasks"]
    return "-".join([*words, first_id[:SHORT_ID_CHARS]])


def _superseded(state: LabState, plans: list[Sweep]) -> set[str]:
    imports = [plan for plan in plans if plan.is_imported]
    runs = [plan for plan in plans if not plan.is_imported]
    # The plugin's record of a job and an import of that job are the same trials.
    duplicates = (runs if plans[-1].is_imported else imports) if plans else []
    found = {id_ for plan in duplicates for id_ in plan.specs}
    return found | _replaced_trials(state, imports) | _earlier_versions(runs)


def _earlier_versions(plans: list[Sweep]) -> set[str]:
    """Episodes on a task that has since been edited, and the steps of a stream that follow them."""

    def slot(spec: EpisodeSpec) -> Hashable:
        return arm_of(spec), (spec.position, _tags(spec)) if spec.stream else spec.task

    specs = [[spec for spec in plan.specs.values() if not spec.fork] for plan in plans]
    latest: dict[Hashable, set[str]] = {}
    for of_plan in specs:
        digests = defaultdict[Hashable, set[str]](set)  # two of its tasks may share a name
        for spec in of_plan:
            digests[slot(spec)].add(spec.task_digest)
        latest |= digests
    found = set[str]()
    for spec in (spec for of_plan in specs for spec in of_plan):
        if spec.task_digest not in latest[slot(spec)] or spec.predecessor in found:
            found.add(spec.id)
    return found


def _replaced_trials(state: LabState, plans: list[Sweep]) -> set[str]:
    """Trials that are gone from a later import of their job, which has a new one on the same task.

    A trial that is only missing still counts, so that neither a partial copy nor a deleted failure
    lifts a score.
    """
    current: dict[str, EpisodeSpec] = {}
    replaced_by: dict[str, str] = {}
    for plan in plans:
        job = plan.plan.job
        is_whole = job.is_whole if job else not current.keys().isdisjoint(plan.specs)
        gone = defaultdict[Hashable, list[EpisodeSpec]](list)
        for id_, spec in current.items():
            if id_ not in plan.specs:
                gone[_task_and_agent(spec)].append(spec)
        arrived = [spec for id_, spec in plan.specs.items() if id_ not in current]
        names = {spec.key for specs in gone.values() for spec in specs}
        for new in sorted(arrived, key=lambda spec: spec.key not in names):
            candidates = gone[_task_and_agent(new)]
            old = next((one for one in candidates if one.key == new.key), None)
            if old is None and is_whole and candidates:
                old = candidates[0]
            if old:
                candidates.remove(old)
                if _is_older(state, new.id, old.id):  # an earlier copy of the job
                    replaced_by[new.id] = old.id
                    continue
                replaced_by[old.id] = new.id
                del current[old.id]
            elif new.id in replaced_by and replaced_by[new.id] not in plan.specs:
                continue
            current[new.id] = new
            replaced_by.pop(new.id, None)
    return set(replaced_by)


def _is_older(state: LabState, one_id: str, other_id: str) -> bool:
    """Harbor replaces trials that raised, so of two that began together, that one is older."""

    def age(id_: str, source: EpisodeImported) -> tuple[float, bool]:
        episode = state.episodes[id_]
        ending = episode.current.ending if episode.tries else None
        return source.started_at or 0.0, bool(ending and not ending.exception_type)

    one, other = _import_of(state, one_id), _import_of(state, other_id)
    if not (one and other):
        return other is not None
    if (one.trial, one.trial_id) == (other.trial, other.trial_id):  # its result was changed
        return (one.finished_at or 0.0) < (other.finished_at or 0.0)
    return age(one_id, one) < age(other_id, other)


def _import_of(state: LabState, episode_id: str) -> EpisodeImported | None:
    return state.episodes.get(episode_id, Episode()).imported


def _task_and_agent(spec: EpisodeSpec) -> Hashable:
    """A trial with no result knows its task only by its folder, without the prefix."""
    return spec.task.rpartition("/")[2], spec.agent_digest, spec.model


def _tags(spec: EpisodeSpec) -> bytes:
    return msgspec.json.encode(spec.tags, order="sorted")
