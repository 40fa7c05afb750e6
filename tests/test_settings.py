import re
import tomllib
from ipaddress import ip_network

import pytest

from prefixhunter.cli.main import main
from prefixhunter.settings import load

SECRET = "s3cret-0123456789abcdef"


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "prefixhunter.toml"
        path.write_text(text)
        return path

    return write


def test_flags_win_over_variables_and_those_over_the_file(config, monkeypatch):
    path = config(
        'networks = ["10.0.0.0/8"]\ntick = 2\nseed = 2\nlisten = "127.0.0.1:2"\n'
        "[retention]\ndays = 2\nmegabytes = 2"
    )
    monkeypatch.setenv("PREFIXHUNTER_CONFIG", str(path))
    monkeypatch.setenv("PREFIXHUNTER_TICK", "3")
    monkeypatch.setenv("PREFIXHUNTER_LISTEN", "[::1]:3")
    monkeypatch.setenv("PREFIXHUNTER_RETENTION__DAYS", "3")
    monkeypatch.setenv("PREFIXHUNTER_UDP", "127.0.0.1:2055, [::1]:6343")
    monkeypatch.setenv("PREFIXHUNTER_PORT", "tcp://10.0.0.1:8080")
    settings = load(None, {"tick": "4"})
    assert (settings.seed, settings.listen, settings.tick) == (2, "[::1]:3", 4)
    assert (settings.retention.days, settings.retention.megabytes) == (3, 2)
    assert settings.udp == ("127.0.0.1:2055", "[::1]:6343")


def test_paths_in_a_file_are_relative_to_it(config, tmp_path):
    (tmp_path / "ours").write_text("192.0.2.0/24\n")
    (tmp_path / "whitelist").touch()
    settings = load(config('networks = "ours"\nstate = "kept"\nignore_local = "whitelist"'))
    assert settings.ignore_local == ()
    assert settings.networks == (ip_network("192.0.2.0/24"),)
    assert settings.state == tmp_path / "kept"


def test_each_clock_has_its_own_default_state(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert load(None, {"networks": "10.0.0.0/8"}).state == tmp_path / "prefixhunter"
    assert load(None, {"networks": "10.0.0.0/8", "clock": "event"}).state.name != "prefixhunter"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tik = 1", "tik .*no such setting; did you mean tick"),
        ("[retention]\ntick = 1", "tick, above the first"),
        ("tick = 0", "tick .*greater than"),
        ("tick = nan", "tick"),
        ('listen = "8080"', "not HOST:PORT"),
        ('ignore_remote = ["10.0.0.256"]', "ignore_remote .*not a prefix"),
        ('[[ceilings]]\nprefix = "10.0.0.0/24"', "ceilings.0 .*needs bits_per_second"),
        ("tick = ", "not valid TOML"),
        (f'read_token = "{SECRET} "', "a token needs"),
        (f'read_token = "{SECRET}"\nadmin_token = "{SECRET}"', "must differ"),
        (f'webhooks = ["ftp://example.org/{SECRET}"]', "webhooks.0.url"),
        ('tls_certificate = "absent.pem"', "cannot use .*absent.pem"),
    ],
)
def test_check_names_the_cause_and_no_secret(config, capsys, text, cause):
    assert main(["check", "--config", str(config(f'networks = "10.0.0.0/8"\n{text}'))]) == 2
    out, err = capsys.readouterr()
    assert re.search(cause, err)
    assert not out
    assert SECRET not in err


def test_check_prints_settings_that_read_back_the_same(config, capsys):
    path = config('networks = "10.0.0.0/8,2001:db8::/32"\n[names]\n"10.1.0.0/16" = "A \\"b\\""')
    before = load(path)
    assert main(["check", "--config", str(path)]) == 0
    assert load(config(capsys.readouterr().out)) == before


def test_check_hides_secrets(config, capsys):
    path = config(
        f'networks = "10.0.0.0/8"\nadmin_token = "{SECRET}"\n'
        f'alertmanagers = ["https://user:{SECRET}@alerts.example"]\n'
        f'[[webhooks]]\nurl = "https://hooks.example/{SECRET}"\nsecret = "{SECRET}"\n'
        f'[kafka.options]\n"sasl.password" = "{SECRET}"'
    )
    assert main(["check", "--config", str(path)]) == 0
    out = capsys.readouterr().out
    assert SECRET not in out
    assert "hooks.example" in tomllib.loads(out)["webhooks"][0]["url"]
