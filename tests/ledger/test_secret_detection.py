"""What is taken for a secret, and what is not."""

import json
import os
import uuid
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scoreledger.lab.masked_logs import masked_log
from scoreledger.ledger.secret_detection import find_secrets, may_hold_secrets
from scoreledger.ledger.secret_masking import Mask
from tests.support.planted import generated, shapes, text_of
from tests.support.processes import until

PLANTED = shapes()
HASH = sha256(b"").hexdigest()


def masked(text):
    return Mask().for_records.over_text(text)


@pytest.mark.parametrize("kind", PLANTED)
def test_a_secret_is_not_hidden_by_the_texts_that_are_searched_with_it(kind):
    masked_key = PLANTED["private key"][0].split("\n")[0] + "\n" + "*" * 64
    for other in ("a", "\\", '"', "token=", "# kingfisher:ignore", generated(1, 90), masked_key):
        assert not may_hold_secrets(other.encode())
        for text in (PLANTED[kind][0], json.dumps({"output": PLANTED[kind][0]})):
            assert may_hold_secrets("\n".join([other, text, other]).encode()), other


@pytest.mark.parametrize("kind", PLANTED)
def test_a_secret_is_masked_whatever_stands_around_it(kind):
    secret, core = PLANTED[kind]
    for around in ("{}", "a\n{}\nb", "it was {}.", "f({}, 1)", "\x1b[32m{}\x1b[0m", "é\0{}\0é"):
        text = around.format(secret)
        for _ in range(3):  # as it is, in JSON, and in JSON inside JSON
            hidden = masked(text)
            assert core not in hidden and len(hidden) == len(text), text
            assert not find_secrets(hidden.encode())
            text = json.dumps({"output": text})
            json.loads(masked(text))


@pytest.mark.parametrize(
    "around",
    [
        *("OPENAI_API_KEYS={}", "SECRET_KEY_BASE={}", "GH_PAT={}", "SESSION_COOKIE={}"),
        *("SENTRY_DSN=https://{}@host/1", "tool -u bob:{} host", "tool --user 'bob:{}' host"),
        *("https://host/?key={}&q=1", "GRADER_AUTH_HEADER={}"),
    ],
)
def test_a_secret_of_no_known_shape_is_found_by_its_place(around):
    secret = generated(1)
    assert masked(around.format(secret)) == around.format("*" * len(secret))


@pytest.mark.parametrize(
    "text",
    [
        f"commit {HASH[:40]}\nsha256:{HASH}\nCACHE_KEY={HASH}\nGPG_KEY={HASH[:40].upper()}",
        json.dumps({"id": str(uuid.UUID(HASH[:32])), "key": HASH, "run_key": HASH[:32]}),
        json.dumps({"tool_call_id": f"toolu_{generated(1)}", "signature": generated(2, 200)}),
        json.dumps({"next_page_token": generated(3), "public_key": generated(4, 44)}),
        '{"token": "function", "max_tokens": 100000, "API_TOKEN": 1234567e10, "auth": "required"}',
        "client = Client(api_key=api_key, token=self.token2, secret=os.environ['S3_SECRET'])",
        "def check(auth: UserAPIKeyAuth, cost_per_token: Final[CostPerToken]): ...",
        "OPENAI_API_KEY=$OPENAI_API_KEY DB_PASSWORD=${DB_PASSWORD} EOS_TOKEN=<|endoftext|>",
        "PWD=/app/src OLDPWD=/app GOOGLE_APPLICATION_CREDENTIALS=/etc/key.json SSH_KEY=/k/id_rsa",
        "PASS: test_sha256_of_2_files\nFAIL_TO_PASS=test_case_12\nInvalid token: ExpiredTokenError",
        "binary data \x01://\x02é:\x03a1é2b3c4d5é6f7@x",
        f"data:image/png;base64,{generated(5, 40)}+BSA{generated(6)}/{generated(7, 40)}",
        json.dumps({"encrypted_content": f"{generated(8, 90)}ghp_{generated(9, 90)}"}),
        "docker run -u 1000:1000 ssh://git@host/x ?key=customer_region_name name_pat = compile(x)",
        "task-sk-learn-random-forest-classifier sk-learn-random-forest-classifier",
    ],
)
def test_hashes_ids_and_code_stay_readable(text):
    assert masked(text) == text


_BITS = st.sampled_from(
    [
        *(text for text, _ in PLANTED.values()),
        *PLANTED["private key"][0].split("\n"),
        *("API_TOKEN", "API_TOKEN=", "password", "--token", "://a:", "@h", "\\", '"', "/", " "),
    ]
)
_TEXTS = st.lists(_BITS | st.text(max_size=3), max_size=4).map("".join)


@given(st.dictionaries(_TEXTS, st.lists(_TEXTS | st.floats() | st.booleans(), max_size=3)))
def test_masked_json_keeps_its_structure(value):
    def outline(text):
        pairs = json.loads(text, object_pairs_hook=list)
        return [[isinstance(one, str) or repr(one) for one in items] for _, items in pairs]

    assert outline(masked(json.dumps(value))) == outline(json.dumps(value))


def test_a_value_that_was_seen_under_a_name_is_masked_alone_in_records_but_not_in_work():
    mask, (assignment, value) = Mask(), PLANTED["variable"]
    mask.for_records.over_text(assignment)
    assert value not in mask.for_records.over_text(f"login {value}")
    assert mask.over_text(assignment) == assignment


def test_a_secret_across_two_pieces_of_a_file_is_masked(tmp_path):
    (tmp_path / "file").write_text(text := text_of(PLANTED))
    with (tmp_path / "file").open() as file:
        pieces = [Mask().for_records.read(file.fileno(), at, 50) for at in range(0, len(text), 50)]
    assert b"".join(pieces).decode() == masked(text)


async def test_a_log_is_masked_as_it_comes_however_it_is_split(tmp_path):
    path, text = tmp_path / "log", text_of(PLANTED)
    long_line = "." * 200_000 + f" {PLANTED['github'][0]} " + "." * 200_000
    async with masked_log(path, Mask()) as pipe:
        pipe.write(b"first\n")
        until(lambda: path.read_text() == "first\n")
        for byte in text.encode():
            pipe.write(bytes([byte]))
            os.sched_yield()
        pipe.write(f"\n{long_line}".encode())
    assert path.read_text() == masked(f"first\n{text}\n{long_line}")
