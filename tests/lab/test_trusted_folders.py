import shutil

import pytest

from scoreledger import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.services import rotate_key, store_in_use
from scoreledger.lab.trusted_folders import distrust, is_trusted, trust, trust_if_new


@pytest.fixture
def lab(tmp_path):
    return LabFolder.at(tmp_path / "lab")


def add_link(lab, name):
    (link := lab.root / name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(lab.root.parent / "elsewhere")


def use_store(lab):
    with store_in_use(lab):
        pass


def test_trust_is_of_one_folder_and_not_of_a_copy_in_its_place(lab, tmp_path):
    trust_if_new(lab)
    assert is_trusted(lab)
    lab.root.rename(tmp_path / "aside")
    shutil.copytree(tmp_path / "aside", lab.root)
    recorded = (tmp_path / "aside/store/lock").stat().st_ctime_ns
    while lab.store_lock.stat().st_ctime_ns == recorded:  # the clock is coarse
        lab.store_lock.chmod(0o600)
    assert not is_trusted(lab)
    trust(lab)
    assert is_trusted(lab)
    distrust(lab)
    assert not is_trusted(lab)


@pytest.mark.parametrize("name", ["checkpoint", "run/judge.users", "store", "store/judge.lock"])
def test_an_untrusted_lab_is_not_opened_with_a_link_that_a_command_would_follow(lab, name):
    add_link(lab, name)
    with pytest.raises(InputError, match="is a link"):
        lab_at(lab.root)


@pytest.mark.parametrize("use", [use_store, trust_if_new, rotate_key])
def test_a_link_deep_in_an_untrusted_store_is_refused_before_a_server_starts(lab, use):
    add_link(lab, "store/jetstream/account/streams/stream/meta.inf")
    with pytest.raises(InputError, match="is a link"):
        use(lab_at(lab.root))
    assert not is_trusted(lab)


def test_a_trusted_lab_may_hold_links(lab):
    trust(lab)
    add_link(lab, "store/jetstream/other")
    add_link(lab, "run/other")
    use_store(lab_at(lab.root))
