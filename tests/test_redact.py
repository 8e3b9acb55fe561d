import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zsupervisor.redact import EXCERPT_READS, cut, ends_open, excerpt, mask, scrub
from zsupervisor.terminal import printable

HEADERS = [
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
    "set-cookie",
    "x-aliyun-captcha-verify-param",
    "x-goog-api-key",
]
CREDENTIALS = [
    *("jwt", "token", "secret", "password", "passwd", "credential", "OPENAI_API_KEY"),
    *("apikey", "api-key", "api_key"),
    *(f"{kind}{joint}token" for kind in ("access", "refresh") for joint in ("", "-", "_")),
]
# "§" stands for the secret, which is made of these digits: nothing else in a form has any.
DIGITS = "456789"
FORMS = [
    *("Bearer §", "basic §", "token  §", "sk-§", "https://me:§@proxy/"),
    *("Bearer\t§", "Bearer \x1b[32m§", "password:\n  §", "jwt:\t'§'", "token=\\t§"),
    *(
        shape.replace("NAME", name)
        for name in HEADERS + CREDENTIALS
        for shape in ("NAME=§", "NAME: §", '"NAME": "a \\" §"', "'NAME':'§'", 'NAME: ["]", "§"]')
    ),
    *(f"{name}: a=b; c=§" for name in HEADERS),
]
HOSTILE = ["token=", "cookie:", "x-aliyun-captcha-", "sk-", "://a:", "\\", " ", "jwt:[", "jwt:'"]
secrets = st.text("0456789459", min_size=8, max_size=40)


def has_digit(text):
    return any(digit in text for digit in DIGITS)


def test_every_form_is_hidden_in_any_case_and_inside_json():
    for form in FORMS:
        line = form.replace("§", "45678945")
        for text in line, line.upper(), json.dumps(line), json.dumps(json.dumps(line)):
            assert not has_digit(scrub(text)), text


@given(st.sampled_from(FORMS), secrets)
def test_no_part_of_a_secret_survives_wherever_the_cut_falls(form, secret):
    line = form.replace("§", secret)
    for inside in range(len(line) + 1):
        assert not has_digit(cut(scrub("." * (400 - inside) + line + " and so on")))


@given(st.sampled_from([*FORMS, "§"]), st.sampled_from([1, 130, 1_000]))
def test_an_excerpt_shows_no_part_of_a_secret_wherever_its_reading_stops(form, repeats):
    secret = "45678945" * repeats
    known = [secret] if form == "§" else []
    for hidden in *range(2_000, 2_050, 7), *range(3_020, 3_072, 7):
        line = f'jwt="{"x" * hidden}" {form.replace("§", secret)} and so on' + "." * 3_000
        shown = excerpt(line, known)
        assert not has_digit(shown)
        assert scrub(line, known).startswith(shown.removesuffix("…"))
        assert shown == excerpt(line[:EXCERPT_READS], known)


def test_an_excerpt_of_ordinary_text_is_its_scrubbed_start():
    for count in 1, 100, 1_000_000:
        assert excerpt("a sk-45678945 " * count) == cut("a [REDACTED-TOKEN] " * count)


@given(st.sampled_from(["token ", "bearer ", "secret: ", "jwt=", "sk-"]), st.sampled_from(FORMS))
def test_one_rule_does_not_blind_another(prefix, form):
    assert not has_digit(scrub(prefix + form.replace("§", "45678945")))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("got Bearer abc.def, sorry", "got Bearer [REDACTED-TOKEN], sorry"),
        ("key%3Ask-abcdefgh bad", "key%3A[REDACTED-TOKEN] bad"),
        ("Authorization: Bearer abcdef\nnext", "Authorization: [REDACTED]\nnext"),
        ('{"cookie":"a","n":1}', '{"cookie":"[REDACTED]","n":1}'),
        (r"{\"apiKey\":\"abcd\",\"n\":1}", r"{\"apiKey\":\"[REDACTED]\",\"n\":1}"),
        ('{"set-cookie":[["a"],"b"],"n":1}', '{"set-cookie":[REDACTED],"n":1}'),
        ("apiKey: \x1b[32m'abcd'", "apiKey: \x1b[32m'[REDACTED]'"),
        ('password="never closed', 'password="[REDACTED]'),
    ],
)
def test_only_the_secret_goes(text, expected):
    assert scrub(text) == expected
    assert scrub(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "token limit exceeded",
        "task-management and disk-pressure",
        '{"max_tokens": 123456789, "token": null, "secret": "no"}',
        "password: unset",
        "token 已经超过了限制 http://localhost:8080/a@b",
    ],
)
def test_ordinary_text_survives(text):
    assert scrub(text) == text


def test_known_secrets_go_even_when_they_overlap_or_are_escaped():
    assert scrub('<abcdef> <q\\"r>', ["abcd", "cdef", 'q"r', ""]) == "<[REDACTED]> <[REDACTED]>"


def test_a_hostile_16_mib_line_is_scrubbed_in_linear_time():
    # Any one of these stretches would run into the test's timeout at quadratic cost.
    line = " token".join(unit.ljust(40, unit[-1]) * 20_000 for unit in HOSTILE)
    assert scrub(line.rjust(16 << 20, ".") + " Bearer 45678945").endswith("]")


@pytest.mark.parametrize("unit", [*HOSTILE, "token\\n", "bearer \x1b["])
def test_scrubbing_grows_with_the_line_and_no_faster(unit):
    def cost(size):
        line, costs = " token" + unit * (size // len(unit)), []
        for _ in range(3):
            began = time.thread_time()  # which other processes' load does not add to
            scrub(line)
            costs.append(time.thread_time() - began)
        return min(costs)

    # Of 64 times the length, linear work is 64 times as much, and quadratic work 4,096 times.
    assert cost(1 << 17) < 512 * max(cost(1 << 11), 1e-4)


@pytest.mark.parametrize("lines", ["a Bearer\n", "password:\n\n", '"jwt"\n', 'cookie: ["a",\n'])
def test_lines_that_announce_a_secret_end_open(lines):
    assert ends_open(lines)
    assert not ends_open(lines + "]\nall is said\n")


def test_mask_hides_values_and_keeps_names():
    original = {
        "requestHeaders": {"X-Trace": "a"},
        "headers": [["X-Trace", "a"]],
        "calls": [{name.upper(): {"any": 1} for name in HEADERS + CREDENTIALS}],
        "usage": {"inputTokens": 7, 1: None},
    }
    before = repr(original)
    assert mask(original) == {
        "requestHeaders": {"X-Trace": "[REDACTED]"},
        "headers": "[REDACTED]",
        "calls": [{name.upper(): "[REDACTED]" for name in HEADERS + CREDENTIALS}],
        "usage": {"inputTokens": 7, 1: None},
    }
    assert repr(original) == before


def test_mask_makes_any_depth_renderable():
    value = {"token": "45678945"}
    for _ in range(10_000):
        value = {"a": [value]}
    assert not has_digit(json.dumps(mask(value)))


def test_cut_marks_only_what_it_shortens():
    assert cut("a" * 400) == "a" * 400
    assert cut("a" * 401) == "a" * 400 + "…"


def test_printable_spells_out_what_a_terminal_would_act_on():
    assert printable("\x1b[2J\r\n\x7f\x9b\u202e\u2028\ud83d") == (
        r"\x1b[2J\r\n\x7f\x9b\u202e\u2028\ud83d"
    )
    assert printable("a\n\tb\r", multiline=True) == "a\n\tb\\r"


def test_printable_keeps_chinese_and_emoji():
    text = "完成\u3000了 👩\u200d💻 ❤\ufe0f"
    assert printable(text) == text


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "Lo"]), min_size=1))
def test_printable_text_is_one_encodable_line(text):
    assert printable(text).isprintable()
