from msgspec.structs import replace

from scoreledger.judge.audit.auditor import _cached_by_task
from tests.support.logs import SPEC


async def test_attempts_share_a_check_of_their_task_and_a_forgery_of_it_does_not():
    checked = []

    async def check(task):
        checked.append(task.id)

    cached = _cached_by_task(check)
    await cached(SPEC)
    await cached(replace(SPEC, id="second", attempt=1, tags={"run": 2}))
    await cached(replace(SPEC, id="other rules", rules=replace(SPEC.rules, counts="last")))
    await cached(replace(SPEC, id="other files", private_tree="0" * 64))
    assert checked == [SPEC.id, "other rules", "other files"]
