import pytest

from scoreledger.runner.harbor.results import agent_ending


@pytest.mark.parametrize(
    ("exception", "cause"),
    [
        ("ApiRateLimitError", "provider"),
        ("AuthenticationError", "provider"),
        ("BadRequestError", "provider"),
        ("NonZeroAgentExitCodeError", "agent_crash"),
        ("ContextWindowExceededError", "agent_crash"),
        ("FileNotFoundError", "agent_crash"),
        ("MemoryLimitExceededError", "environment"),
    ],
)
def test_an_exception_s_name_says_whose_fault_it_is(exception, cause):
    assert agent_ending(exception, "implement rate limiting").cause == cause
