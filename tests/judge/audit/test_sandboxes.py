import pytest

from scoreledger.judge.audit.sandboxes import Runtime, RuntimeUnavailableError
from scoreledger.ledger.episode_spec import Rules


@pytest.mark.parametrize(
    "logged",
    ["python==/bin/sh", "python==2.7.18", "--index=x", "a==1;x", "a==1.whl", "a==", "a", "b==1"],
)
def test_only_plain_versions_of_the_task_s_packages_reach_uv(logged):
    rules = Rules(scorer="", packages=("a==1", "c==2"))
    assert Runtime.parse("python==3.13.0rc1 a==1.5", rules) == ("3.13", ("a==1.5", "c==2"))
    with pytest.raises(RuntimeUnavailableError):
        Runtime.parse(logged, rules)
