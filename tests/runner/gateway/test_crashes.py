from typing import get_args

import pytest

from scoreledger.ledger.fault_injection import HOLD_VARIABLE, CallPoint
from tests.support import processes
from tests.support.bundles import verify
from tests.support.callers import caller
from tests.support.processes import until
from tests.support.provider import provider

POINTS = get_args(CallPoint)


@pytest.mark.parametrize("victim", ["runner", "judge", "server"])
def test_after_a_kill_at_each_point_every_call_that_the_provider_saw_is_logged(project, victim):
    (holds := project.root / "holds").mkdir()
    held = holds / "held"
    held.touch()
    with provider() as model:
        project.env |= model.variables | {HOLD_VARIABLE: str(holds)}
        run, command = caller(project, calls=6), None
        for point in POINTS:
            held.rename(hold := holds / point)
            if command is None or victim == "runner":
                command = project.start(*run)
            until(lambda hold=hold: not hold.exists())
            command.kill() if victim == "runner" else processes.kill(project.root, victim)
        held.unlink()
        (project.start("resume") if victim == "runner" else command).finish()

    verify(project.lab)
    calls, episode = project.sql("FROM model_calls"), project.episode()
    faults, answered = [call["fault"] for call in calls], {call["request_id"] for call in calls}
    if victim == "runner":
        assert faults == ["no_reply"] * 3 + [None] * 7
        assert len(model.calls) == 9, "the first was logged, and never sent"
        assert answered == {None, *(f"req{n}" for n in range(2, 9))}
        assert (episode["unmetered_calls"], episode["resumes"]) == (3, 4)
    else:
        assert (faults, len(model.calls), episode["resumes"]) == ([None] * 6, 6, 0)
        assert episode["used_n_total_tokens"] == model.tokens.input + model.tokens.output
