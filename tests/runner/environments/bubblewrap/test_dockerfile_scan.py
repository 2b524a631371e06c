"""What is pulled, and which way a task is built. None of it needs a tool."""

import pytest

from scoreledger import InputError
from scoreledger.runner.environments.bubblewrap.dockerfile import Recipe
from scoreledger.runner.environments.bubblewrap.dockerfile_scan import (
    base_images,
    last_user,
    newer_syntax,
    renamed,
)
from scoreledger.runner.environments.bubblewrap.image import BubblewrapOptions, plan_image
from scoreledger.runner.tasks.catalogue import Catalogue

_PINNED = f"host:5000/a:1@sha256:{'0' * 64}"


@pytest.mark.parametrize(
    ("dockerfile", "images"),
    [
        ("from «a:1» as B\nFROM b\nCOPY --from=B x y\nCOPY --from=0 x y\nFROM scratch", ["a:1"]),
        ("FROM «a» AS a\nFROM a", ["a"]),
        (f"ARG I={_PINNED}\nFROM --platform=linux/amd64 \\\n# $I\n  «$I»", [_PINNED]),
        ('ARG V="2"\nARG W\nFROM «a:${W:-1}.${V}${V:+-x}»', ["a:1.2-x"]),
        ("ARG V=2\nFROM «a»\nARG V\nCOPY --chown=1 --from=«b:$V» b b", ["a", "b:2"]),
        ("FROM «a»\nRUN --mount=from=«b»,target=/b --mount=type=bind,from=«c» b", ["a", "b", "c"]),
        ("FROM «a»\nRUN tool --from=b && echo $((1 <<2)) ' <<A' <<<b\nFROM «c»", ["a", "c"]),
        ("FROM «a»\nRUN python - <<'PY' >x\nfrom os import path\nPY\nFROM «c»", ["a", "c"]),
        ("FROM «a»\nCOPY <<-A <<B /\n\tfrom b\n\tA\nfrom d \\\nB\nCOPY --from=«c» / /", ["a", "c"]),
    ],
    ids=range(9),
)
def test_only_other_images_are_pulled_and_renamed(dockerfile, images):
    parts = dockerfile.replace("»", "«").split("«")
    assert base_images("".join(parts)) == images
    expected = "".join("new" if number % 2 else part for number, part in enumerate(parts))
    assert renamed("".join(parts), dict.fromkeys(images, "new")) == expected


@pytest.mark.parametrize(
    ("dockerfile", "message"),
    [
        ("RUN true", "FROM line"),
        ("FROM $UNSET", "not an image name"),
        ("FROM a\nCOPY --from=--help a b", "not an image name"),
        ("FROM a@sha256:12", "not an image name"),
        ("FROM a\nRUN <<END\ntrue", "add the line END"),
    ],
)
def test_a_mistake_is_refused_before_any_pull(dockerfile, message):
    with pytest.raises(InputError, match=message):
        base_images(dockerfile)


def test_what_an_old_buildah_lacks_is_found():
    assert newer_syntax("FROM a\nRUN --mount=type=cache,target=/c true") is None
    assert newer_syntax("FROM a\nRUN --mount=target=/c true") == "a bind mount (line 2)"
    assert newer_syntax("FROM a\n\nRUN <<A\nA") == "a here-document (line 3)"


def test_only_the_last_stage_s_last_user_counts():
    assert last_user("FROM a\nUSER b\nFROM c") is None
    assert last_user("FROM a\nUSER b\nRUN true\nUSER root") == "root"


def test_docker_image_comes_before_the_dockerfile_as_in_harbor(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM a")
    plans = [plan_image(tmp_path, "b", BubblewrapOptions(), force_build=on) for on in (False, True)]
    assert [base_images(plan.dockerfile) for plan in plans] == [["b"], ["a"]]
    with pytest.raises(InputError, match="not an image name"):
        plan_image(tmp_path, "b\nRUN true", BubblewrapOptions(), force_build=False)


def test_a_built_in_task_pulls_nothing_unless_asked_to():
    [task] = Catalogue().resolve("circle-packing")
    context = task / "environment"
    assert isinstance(plan_image(context, None, BubblewrapOptions(), force_build=True), Recipe)
    real = plan_image(context, None, BubblewrapOptions(image="real"), force_build=False)
    assert base_images(real.dockerfile) == ["python:3.12-slim"]
