"""All use of the private names of Harbor's trials and agents. Check it when Harbor's pin moves."""

import asyncio
import importlib
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from harbor.agents import agent_auth_resolution
from harbor.agents.base import BaseAgent
from harbor.agents.oracle import OracleAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import TaskConfig
from harbor.models.task.paths import TaskPaths
from harbor.models.task.task import Task
from harbor.models.trajectories import Step as TrajectoryStep
from harbor.models.trial.config import AgentConfig, TrialConfig
from harbor.models.trial.paths import EnvironmentPaths
from harbor.models.trial.result import StepResult
from harbor.trial.errors import AgentTimeoutError, VerifierTimeoutError

from scoreledger.runner.agents.environment_variables import NO_PROXY, WORK_DIR, proxy_exemption

if TYPE_CHECKING:
    from harbor.job import Job
    from harbor.trial.trial import Trial

_FETCH_SEC = 60.0
_PLAIN_PROVIDERS = ("anthropic", "gemini", "openai", "openrouter")  # LiteLLM takes them as given


@dataclass(frozen=True)
class HarborPhase:
    """The part of a trial in which Harbor runs the agent, on a task or on one of its steps."""

    step: str
    instruction: str
    keeps_conversation: bool  # that of the step before
    run: Callable[[str, bool], Awaitable[None]]  # with an instruction, and whether to resume
    context: Callable[[], AgentContext | None]
    collect_logs: Callable[[], Awaitable[None]]


class TrialHooks(Protocol):
    async def set_up_agent(self, set_up: Callable[[], Awaitable[None]]) -> None: ...

    async def run_phase(self, phase: HarborPhase) -> None: ...

    def has_begun(self, step: str) -> bool: ...

    def result_of(self, step: str) -> StepResult | None: ...

    async def step_verified(self, result: StepResult) -> None: ...

    def verifying(self, environment: BaseEnvironment) -> AbstractContextManager[None]: ...


def install_hooks(trial: "Trial", hooks: TrialHooks) -> None:
    """Harbor's own hooks can only watch. These can end, resume or skip the agent's phase."""
    inner: Any = trial
    set_up, run_phase = inner._setup_agent, inner._run_agent_phase

    async def hooked_phase(**given: Any) -> None:
        async def run(instruction: str, resume: bool) -> None:
            changes: dict[str, Any] = {"resume": True, "load": False} if resume else {}
            changes |= {"instruction": instruction, "timeout_sec": None}
            try:
                await run_phase(**given | changes)
            except AgentTimeoutError as error:  # with no timeout, it wraps one of the agent's own
                raise error.__cause__ or error from None

        target, step = given["target"], given.get("step_cfg")
        await hooks.run_phase(
            HarborPhase(
                step=step.name if step else "",
                instruction=given["instruction"],
                keeps_conversation=bool(given.get("resume")),
                run=run,
                context=lambda: target.agent_result,
                collect_logs=lambda: inner._sync_agent_output(target),
            )
        )

    inner._setup_agent = lambda: hooks.set_up_agent(set_up)
    inner._run_agent_phase = hooked_phase
    _hook_verifier(inner, hooks)
    if trial.task.has_steps:
        _hook_steps(inner, hooks)


def _hook_verifier(trial: Any, hooks: TrialHooks) -> None:
    """After a timeout, Harbor leaves the verifier's output in the sandbox. We need it to tell
    whether the tests began."""
    verify = trial._verify_with_timeout

    async def verify_or_fetch(verifier: Any, timeout_sec: float | None) -> Any:
        try:
            with hooks.verifying(verifier.environment):
                return await verify(verifier, timeout_sec)
        except VerifierTimeoutError:
            inside = EnvironmentPaths.for_os(verifier.environment.os).verifier_dir
            with suppress(Exception):  # the sandbox may be what hangs
                async with asyncio.timeout(_FETCH_SEC):
                    await verifier.environment.download_dir(str(inside), trial.paths.verifier_dir)
            raise

    trial._verify_with_timeout = verify_or_fetch


def _hook_steps(trial: Any, hooks: TrialHooks) -> None:
    run_step, prepare = trial._run_step, trial._prepare_step

    async def hooked_step(step: Any, result: StepResult, *, index: int, total: int) -> None:
        if earlier := hooks.result_of(step.name):
            for name, value in earlier:
                setattr(result, name, value)
            return
        if isinstance(trial.agent, OracleAgent):
            trial.agent._step_index = index - 1
        await run_step(step, result, index=index, total=total)
        await hooks.step_verified(result)

    async def prepare_once(step: Any, result: StepResult, *, resume: bool) -> None:
        # Its files and its setup.sh would overwrite what the agent has made of them.
        if not hooks.has_begun(step.name):
            await prepare(step, result, resume=resume)

    trial._run_step, trial._prepare_step = hooked_step, prepare_once


def add_variables(agent: BaseAgent, variables: dict[str, str]) -> None:
    agent._extra_env.update(variables)


def change_agent_config(change: Callable[[AgentConfig], AgentConfig]) -> None:
    """Points this process's trial at the gateway. The trial's saved settings stay the user's, and
    Harbor opens the task's network to no provider."""
    module: Any = importlib.import_module("harbor.trial.trial")
    create = module.AgentFactory.create_agent_from_config
    module.AgentFactory.create_agent_from_config = lambda config, **named: create(
        change(config), **named
    )
    module.add_inference_hosts = lambda policy, hosts: policy


async def bypass_proxy_for_runner(trial: "Trial") -> None:
    """Adds the runner's host to no_proxy for the agent's commands, wherever Harbor has set that."""
    environment, given = trial.agent_environment, trial.agent._extra_env
    asked = "".join(f'echo "{name}=${name}"; ' for name in NO_PROXY)
    answer = (await environment.exec(asked, cwd="/")).stdout or ""
    of_image = dict(re.findall(r"(?im)^(no_proxy)=(.*?)\r?$", answer))
    merge = environment._merge_env

    def merge_and_exempt(env: dict[str, str] | None) -> dict[str, str] | None:
        if not (merged := merge(env)) or WORK_DIR not in merged:
            return merged
        return merged | proxy_exemption(of_image | merged)

    setattr(environment, "_merge_env", merge_and_exempt)  # noqa: B010
    if given.keys() & NO_PROXY:  # terminus-2 hands them to tmux itself
        given |= proxy_exemption(of_image | given)


def agent_is_offline(trial: "Trial") -> bool:
    """Whether the agent has no network in any step."""
    steps: list[Any] = [*(trial.task.config.steps or ())] or [None]
    return all(
        trial._network_plan(one).agent_phase.network_mode.value == "no-network" for one in steps
    )


def task_digest(trial: "Trial") -> str:
    return trial._trial_lock.task.digest


def agent_network(trial: "Trial") -> str:
    """The mode in which the agent works, at the first step."""
    environment = trial.agent_environment
    first, *_ = environment._phase_network_policies or [environment.network_policy]
    return first.network_mode.value


def check_files(config: TaskConfig, paths: TaskPaths) -> None:
    Task._validate_tests(config, paths)


def planned_trials(job: "Job") -> list[TrialConfig]:
    return list(job._trial_configs)


def has_loaded_litellm() -> bool:
    return "litellm" in sys.modules


def avoid_loading_litellm() -> None:
    """Harbor loads it, which takes seconds, to learn that the provider of openai/NAME is openai.

    Not for a run that calls a provider, since LiteLLM also resolves aliases among the names.
    """
    resolution: Any = agent_auth_resolution
    parse, is_provider = resolution.parse_model_name, resolution._is_litellm_provider

    def parse_plainly(model_name: str, *, skip_model_parsing: bool = False) -> Any:
        provider, _, model = model_name.partition("/")
        if model and provider in _PLAIN_PROVIDERS and not skip_model_parsing:
            return provider, model
        return parse(model_name, skip_model_parsing=skip_model_parsing)

    resolution._is_litellm_provider = lambda name: name in _PLAIN_PROVIDERS or is_provider(name)
    for name, module in list(sys.modules.items()):
        if name.startswith("harbor.") and vars(module).get("parse_model_name") is parse:
            vars(module)["parse_model_name"] = parse_plainly


class TerminusState(msgspec.Struct):
    """terminus-2 before a call to its model. Snapshots hold these fields by name."""

    messages: list[Any]
    prompt: str
    turns: int
    summaries: int
    is_confirming: bool
    trajectory: list[dict[str, Any]]


def is_terminus(kind: type) -> bool:
    """Decides by name, since its module takes seconds to load."""
    return any(parent.__name__ == "Terminus2" for parent in kind.__mro__)


class TerminusAdapter:
    """Saves and restores the loop of terminus-2, which Harbor cannot resume."""

    def __init__(self, agent: Any, template: str | None) -> None:
        import litellm

        agent._prompt_template = template or agent._prompt_template
        self.failure: Exception | None = None  # of its last call to the model
        self._agent = agent
        self._litellm, self._complete = litellm, litellm.acompletion
        self._loop = agent._run_agent_loop
        self._interact = agent._handle_llm_interaction
        self._max_turns: int = agent._max_episodes
        self._earlier_turns = 0

    def install_hooks(
        self,
        saved: TerminusState | None,
        before_call: Callable[[TerminusState], Awaitable[None]],
        after_call: Callable[[], Awaitable[None]],
        call_failed: Callable[[Exception], Awaitable[None]],
    ) -> None:
        agent = self._agent
        agent._chat, self._earlier_turns = None, saved.turns if saved else 0
        agent._max_episodes = self._max_turns - self._earlier_turns

        async def loop(initial_prompt: str, chat: Any, original_instruction: str = "") -> None:
            if saved:
                chat.messages[:] = saved.messages
                agent._summarization_count = saved.summaries
                agent._pending_completion = saved.is_confirming
                agent._trajectory_steps = list(map(TrajectoryStep.model_validate, saved.trajectory))
            await self._loop(saved.prompt if saved else initial_prompt, chat, original_instruction)

        async def interact(chat: Any, prompt: str, *rest: Any) -> Any:
            await before_call(self._state(chat.messages, prompt))
            reply = await self._interact(chat, prompt, *rest)
            await after_call()
            return reply

        async def complete(*arguments: Any, **named: Any) -> Any:
            # Harbor retries in silence, for up to a minute.
            try:
                reply, self.failure = await self._complete(*arguments, **named), None
            except Exception as error:
                self.failure = error
                await call_failed(error)
                raise
            return reply

        self._litellm.acompletion = complete
        agent._run_agent_loop, agent._handle_llm_interaction = loop, interact

    def _state(self, messages: list[Any], prompt: str) -> TerminusState:
        agent = self._agent
        return TerminusState(
            messages=list(messages),
            prompt=prompt,
            turns=self._earlier_turns + agent._n_episodes - 1,
            summaries=agent._summarization_count,
            is_confirming=agent._pending_completion,
            trajectory=[step.model_dump(mode="json") for step in agent._trajectory_steps],
        )
