"""Synthetic trials with ATIF trajectories."""

from tests.support.jobs import START, Job, iso

INSTRUCTION = "Make the program in /app print the right total."
MODEL = "lab/model-1"


def shell(command, output="ok"):
    return "Bash", {"command": command}, output


def trajectory(*turns, instruction=INSTRUCTION, model="model-1", seconds=1):
    """Each turn is a shell command, or a tool's name, its arguments and its output."""
    steps = [{"source": "user", "message": instruction}]
    for number, turn in enumerate(turns):
        tool, arguments, output = shell(turn) if isinstance(turn, str) else turn
        call = {"tool_call_id": f"c{number}", "function_name": tool, "arguments": arguments}
        result = {"source_call_id": f"c{number}", "content": output}
        step = {"source": "agent", "model_name": model, "message": f"Turn {number}."}
        steps.append(step | {"tool_calls": [call], "observation": {"results": [result]}})
    steps.append({"source": "agent", "model_name": model, "message": "Done."})
    placed = [
        step | {"step_id": n, "timestamp": iso(START + n * seconds)}
        for n, step in enumerate(steps, start=1)
    ]
    return {"agent/trajectory.json": {"schema_version": "ATIF-v1.6", "steps": placed}}


def import_trials(project, trials, name="job"):
    """`trials` are the files of each task's trial, which passes. Gives the episodes' ids."""
    job = Job(project.root / name)
    for task, files in trials.items():
        job.trial(task, 1.0, files=files)
    project.cli("import", job.finish())
    return {row["task"]: row["episode_id"] for row in project.sql("FROM episodes")}
