"""Runs a shell command on this machine as the agent.

The command's exit code gives the episode's `cause`:

- 0: `completed`.
- 75: `provider`. So does any other failure whose output ends with a provider's error. scoreledger
  looks at stderr, or at stdout if stderr is empty.
- 126 or 127: `environment`.
- Anything else: `agent_crash`. Its submissions still count.

When the episode ends, the command's whole process tree gets SIGTERM, and SIGKILL 2 s later. On
macOS, a process that has left its group survives.
"""

import asyncio
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.files import read_text, replace_file
from scoreledger.judge.protocol import Ending
from scoreledger.lab.masked_logs import masked_log
from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.episode_spec import EpisodeSpec, Evidence, Limits
from scoreledger.runner.agents.environment_variables import inherited_variables, proxy_exemption
from scoreledger.runner.agents.from_settings import Agent, AgentLauncher
from scoreledger.runner.agents.prompts import PROMPT, instruction_with
from scoreledger.runner.concurrency import run_unless
from scoreledger.runner.episode.executor_interface import (
    COULD_NOT_START,
    PROVIDER_FAILED,
    ExecutionContext,
    Executor,
)
from scoreledger.runner.episode.pause_and_kill import kill_processes_working_in
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.gateway.upstream import CommandRoute
from scoreledger.runner.tasks.task import Task
from scoreledger.runner.traces.files import tail_of
from scoreledger.system.process_launcher import FORK_SERVER

_GRACE_SEC = 2.0  # between SIGTERM and SIGKILL


class LocalExecutor(Executor):
    """Runs the agent's `command` with no sandbox, so its results have the isolation `none`."""

    name = "local"
    default_agent_name = "local-command"

    def evidence(self, task: Task) -> Evidence:
        return "judged"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        if not agent.launcher.command.strip():
            raise InputError(
                'a local run needs a command, such as --command "python agent.py"; '
                "steady and Harbor's agents need a sandbox, such as --env bubblewrap"
            )
        if task.rules is None:
            raise InputError(
                f"{task.name} has no scorer for the judge, so it cannot run locally: use "
                "--agent, or add tests/score.py and a [metadata.scoreledger] table to its task.toml"
            )
        task.check_scorer_packages()
        if limits.cost_usd:
            _check_price(agent.launcher, "--max-cost")

    def check_cap(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        _check_price(launcher, "--max-total-cost")

    def check_machine(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        _route(launcher)

    async def run(self, context: ExecutionContext) -> Ending:
        epoch, ending = context.epoch, None
        context.logs.mkdir(parents=True, exist_ok=True)
        outputs = [context.logs / "stderr.log", context.logs / "stdout.log"]
        starts = [path.stat().st_size if path.exists() else 0 for path in outputs]
        env, route = _variables(context.launcher), _route(context.launcher)
        # Format 1 took a dollar limit for any model, since the command reported its own dollars.
        if context.spec.limits.cost_usd and _why_unpriced(route, context.launcher):
            route = None
        if route:
            env = route.variables(await context.open_gateway(route.upstream), env)
        if prompt := context.launcher.config.get(PROMPT):
            _put_in_instruction(prompt, context.workspace.task / "instruction.md")
        if not epoch.standing.spent:
            await context.start_clock()
            try:
                running = self._run_command(context, env | context.variables, *outputs)
                ending = await run_unless(epoch.until_spent(), running)
            finally:
                context.stop_clock()
        ending = ending or epoch.out_of_budget()
        is_fruitless = ending.cause == "timeout" and not epoch.standing.submissions
        if ending.exit_code or is_fruitless:  # its last output may show that it was not at fault
            ending = replace(ending, detail=next(filter(None, map(tail_of, outputs, starts)), None))
        await context.warn_if_unobserved(ending)
        assert context.spec.rules is not None
        artifact = context.workspace.work / PurePosixPath(context.spec.rules.artifact or "").name
        return await context.with_artifact(ending, artifact)

    async def stop_leftovers(self, workspace: Workspace) -> None:
        await asyncio.to_thread(kill_processes_working_in, workspace.work)

    async def _run_command(
        self, context: ExecutionContext, env: dict[str, str], errors: Path, output: Path
    ) -> Ending:
        launcher = context.launcher
        async with (
            masked_log(output, launcher.mask) as stdout,
            masked_log(errors, launcher.mask) as stderr,
        ):
            tree = FORK_SERVER.start(
                ["/bin/sh", "-c", launcher.command],
                _GRACE_SEC,
                stdout=stdout,
                stderr=stderr,
                cwd=launcher.folder,
                env=env | proxy_exemption(env),
            )
            try:
                exit_code = await tree.wait()
            finally:
                await tree.stop()
        if exit_code == 0:
            return Ending("completed", 0)
        return Ending(_cause(exit_code), exit_code, "NonZeroAgentExitCodeError")


def _put_in_instruction(prompt: str, file: Path) -> None:
    """The file is the epoch's own copy."""
    instruction = read_text(file, max_bytes=None, errors="replace") if file.exists() else ""
    replace_file(file, instruction_with(prompt, instruction).encode(), durable=False)


def _variables(launcher: AgentLauncher) -> dict[str, str]:
    return inherited_variables() | dict(launcher.config["env"])


def _route(launcher: AgentLauncher) -> CommandRoute | None:
    has_model = "model_name" in launcher.config
    return CommandRoute.of(launcher.config, _variables(launcher)) if has_model else None


def _why_unpriced(route: CommandRoute | None, launcher: AgentLauncher) -> str | None:
    """A command that does not use the gateway reports its own dollars."""
    model = launcher.config.get("model_name")
    return route.upstream.why_unpriced(model, launcher.config) if route else None


def _check_price(launcher: AgentLauncher, flag: str) -> None:
    if why := _why_unpriced(_route(launcher), launcher):
        raise InputError(f"{flag} cannot be enforced: {why}")


def _cause(exit_code: int) -> Cause:
    if exit_code == PROVIDER_FAILED:
        return "provider"
    return "environment" if exit_code in COULD_NOT_START else "agent_crash"
