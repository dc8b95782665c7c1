"""Neither `-T` nor an error shows a secret unless asked to."""

import pytest

from harness.conf import LISTENER, Conf, with_upstream


def assert_error_hides_key_unless_asked(conf, line):
    text = LISTENER + line.replace("@", "${file:key}")
    assert "hunter2" not in conf.error(text)
    assert "hunter2" in conf.error(text, "--show-secrets")


def test_secrets_are_hidden_and_the_printed_conf_still_works(conf):
    conf.write("keys/a}$b", "hunter2\r\n")
    secret = '"${file:keys/a\\x7d$b}"'
    text = (
        f"pid-file {secret}.pid\n"
        f"listen {secret} {{ bind :1; to {secret}:2 }}\n"
        f"upstream u {{ server {secret}:3; server b:4 name=x{secret}y }}\n"
    )
    hidden = conf.printed(text)
    shown = conf.printed(text, "--show-secrets")
    assert "hunter2" not in hidden
    assert shown.count("hunter2") == 5 and "name=xhunter2y" in shown
    assert Conf(conf.folder / "elsewhere").printed(hidden, "--show-secrets") == shown


@pytest.mark.parametrize("line", [
    "listen b { bind unix:@.sock; to unix:@.other }",
    "listen b { bind :3; to file:@ }",
    "listen b { bind :3; to c:1; allow file:@ ::1 }",
    "upstream u { server b:1; check exec @ }",
])
def test_a_secret_in_a_relative_path_prints_as_the_same_file(conf, line):
    conf.write("key", "hunter2")
    conf.write("hunter2", "").chmod(0o755)
    text = LISTENER + line.replace("@", "${file:key}")
    hidden = conf.printed(text)
    assert "hunter2" not in hidden
    assert (Conf(conf.folder / "elsewhere").printed(hidden, "--show-secrets")
            == conf.printed(text, "--show-secrets"))


def test_secrets_in_lists_and_scripts_are_hidden(conf):
    conf.write("key", "hunter2")
    text = with_upstream("""
        check exec /bin/true open ${file:key} "" ajar
        check http / header=A:open header=B:${file:key} header=C:ajar
        check script { send "AUTH hunter2"; expect ${file:key} fail=x${file:key} }""")
    hidden = conf.printed(text)
    assert "hunter2" not in hidden and 'send "[hidden]"' in hidden
    assert hidden.count("open") == hidden.count("ajar") == 2
    shown = conf.printed(text, "--show-secrets")
    assert shown.count("hunter2") == 5
    assert conf.printed(hidden, "--show-secrets") == shown.replace("AUTH hunter2", "[hidden]")


@pytest.mark.parametrize(
    "line",
    [
        "@ 1",
        "workers @",
        "workers 1 @",
        "include @",
        "pid-file @/p",
        "listen b { bind :3; to @ }",
        "listen b { bind @:3; to @:3 }",
        "listen b { bind @:3; bind @:3; to c:1 }",
        "upstream u { server @:1; server @:1 }",
        "upstream u { server b:1 @ }",
        "resolver 127.0.0.1 @",
        "balance @",
        "listen b { bind :3; to file:@ }",
        "listen b { bind :3; to c:1; fallback @ }",
        "listen b { bind :3; to c:1; allow ::1 @ }",
        "listen b { bind :3; to c:1; allow file:@ ::1 }",
        "listen b { bind :3; to c:1; accept-proxy @ }",
        "listen b { bind :3; route sni=a to=@ }",
        "upstream u { server b:1; source ::1 @ }",
        "upstream u { server b:1; check exec @ }",
        "upstream u { server b:1; check http @ }",
        "upstream u { server b:1; check http / header=a:b header=@ }",
    ],
)
def test_errors_hide_secrets_unless_asked(conf, line):
    conf.write("key", "hunter2")
    assert_error_hides_key_unless_asked(conf, line)


@pytest.mark.parametrize("secret", ["./hunter2", "-----BEGIN KEY-----\n" + "hunter2//\n" * 100],
                         ids=["a file of junk", "contents for a path"])
@pytest.mark.parametrize("line", [
    "listen b { bind :3; to c:1; tls cert=@ }",
    "upstream u { server b:1; tls ca=@ }",
    "upstream u { server b:1; check tcp ca=@ }",
])
def test_errors_about_tls_files_hide_secrets(conf, line, secret):
    conf.write("key", secret)
    conf.write("hunter2", "junk")
    assert_error_hides_key_unless_asked(conf, line)


def test_a_secret_after_a_bad_value_stays_hidden(conf):
    conf.write("key", "hunter2")
    _, missing = conf.errors("listen b { bind :3; to c:1; allow bad file:${file:key} ::1 }")
    assert "cannot read" in missing and "hunter2" not in missing


@pytest.mark.parametrize("line", [
    "check script { send AUTH hunter2 }",
    "check script { send AUTH hunter2=x }",
    "check script { send AUTH x=hunter2 }",
    'check script { send "AUTH hunter2\\q" }',
    'check script {\nsend "AUTH hunter2\n}',
    "check script { send 'AUTH hunter2' }",
    'check script { sned "AUTH hunter2" }',
    'check script send "AUTH hunter2"',
    'check tcp { send "AUTH hunter2" }',
    'send "AUTH hunter2"',
])
def test_errors_hide_what_a_script_sends(conf, line):
    assert "hunter2" not in "".join(conf.errors(with_upstream(line)))


ADVICE = "in double quotes, or write ${file:PATH}"
UNQUOTED = ["ab;hunter2", ";hunter2", "ab; hunter2", "ab;cd;hunter2=", "ab}hunter2", "ab{hunter2}",
            "ab hunter2", "ab hunter2==", " hunter2", "ab#c;hunter2", 'a"b;c"d;hunter2',
            '"ab"c;hunter2', "'ab;hunter2'", "ab${hunter2}", "ab\\\n;hunter2",
            "ab;include hunter2", "ab;workers hunter2", "ab;resolver ::1 timeout=hunter2"]


@pytest.mark.parametrize("template", [
    "status-page 127.0.0.1:9 password=@",
    "upstream u { server b:1; check redis password=@\n}",
    "upstream u { server b:1; check ldap password=@\n}",
    "upstream u { server b:1; check mysql user=u passwd=@\n}",
    "upstream u { server b:1; check postgres user=u password @\n}",
    "upstream u { server b:1; check redis\npassword=@\n}",
    "upstream u { server b:1; check script { send @\n}}",
])
def test_errors_hide_every_part_of_an_unquoted_secret(conf, template):
    for number, secret in enumerate(UNQUOTED):
        conf.write(f"parts/{number}.conf", template.replace("@", secret))
    errors = conf.errors(LISTENER + "include parts/*.conf")
    assert "hunter2" not in "".join(errors)
    assert any(ADVICE in error for error in errors)


@pytest.mark.parametrize("secret", ["ab;hunter2;x", "ab{hunter2}", 'ab"hunter2', "ab hunter2"])
def test_one_error_points_at_an_unquoted_password(conf, secret):
    error = conf.error(f"status-page 127.0.0.1:9 password={secret}\n{LISTENER}")
    assert ":1:25: " in error and error.endswith(ADVICE) and "hunter2" not in error


@pytest.mark.parametrize("line, flags", [
    ("check redis password=a role=typo", []),
    ("check redis password=a\ntypo", []),
    ("typo; check redis password=a", []),
    ('check redis password="a;b"; typo', []),
    ("check redis password=${UNSET:-a}; typo", []),
    ('check script { send "a"; typo }', []),
    ("check redis password=a;typo", ["--show-secrets"]),
])
def test_errors_that_cannot_show_a_secret_are_not_hidden(conf, line, flags):
    assert '"typo"' in conf.error(with_upstream(line), *flags)


def test_a_directive_may_follow_an_unquoted_password(conf):
    printed = conf.printed(with_upstream("check redis password=a#b;balance hash"), "--show-secrets")
    assert 'password="a#b"' in printed and "balance hash" in printed
