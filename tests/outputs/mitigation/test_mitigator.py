"""Timelines of detections, stepped by hand, with a real script as the target."""

from contextlib import suppress
from ipaddress import ip_network

import pytest

from prefixhunter.outputs.mitigation import mitigator
from prefixhunter.outputs.mitigation.mitigator import Conflict, Mitigator
from prefixhunter.outputs.options import MitigationSettings
from prefixhunter.outputs.worker import Undelivered
from prefixhunter.store.errors import StateError
from tests.outputs.rigs import T0, emit, ended, full_disk, recording_script, surge

NETWORKS = [ip_network(text) for text in ("10.0.0.0/17", "10.0.128.0/17", "2001:db8::/32")]
BAN, UNBAN = "10.0.1.5 incoming 100000 ban", "10.0.1.5 incoming 100000 unban"
EXABGP = {"script": None, "exabgp": {"pipe": "unused.in"}}


class Desk:
    """A mitigator, with this object in the place of its link to the engine."""

    def __init__(self, store, folder):
        self.store, self.now, self.visible, self.notes = store, T0, False, []
        self.script, self.calls = recording_script(folder)

    def flooded(self, detection):
        return self.visible

    def hide(self, prefixes):
        self.hidden = list(map(str, prefixes))

    def note(self, id, action):
        self.notes.append((action.action, action.who))
        emit(self.store, "changed", self.store.get(id))

    def settings(self, **settings):
        return MitigationSettings(**{"mode": "automatic", "script": self.script} | settings)

    def start(self, **settings):
        made = self.settings(**settings)
        self.mitigator = Mitigator(made, NETWORKS, self.store, None, lambda: self.now)
        self.mitigator.load()
        return self.step()

    def see(self, type, *detections):
        emit(self.store, type, *detections)
        return self.step()

    def step(self, seconds=0):
        self.now += seconds
        for _ in range(2):  # the second sees the events that the first caused
            self.mitigator.step()
            with suppress(Undelivered):
                self.mitigator.reconcilers["script"].step()
        return self.mitigator.mitigations()


@pytest.fixture
def desk(store, tmp_path, monkeypatch):
    desk = Desk(store, tmp_path)
    monkeypatch.setattr(mitigator, "EngineLink", lambda *_: desk)
    return desk


def test_nothing_happens_unless_configured_and_a_dry_run_only_says_so(desk):
    desk.start(script=None, mode="dry-run")
    assert desk.see("opened", surge()) == []
    desk.mitigator.reconfigure(MitigationSettings(script=desk.script), NETWORKS)
    [would] = desk.step()
    with pytest.raises(Conflict, match="dry-run"):
        desk.mitigator.approve(would.id, "noc", "")
    assert (would.state, desk.calls(), desk.hidden) == ("dry-run", [], [])
    assert desk.notes == [("mitigation dry-run", "prefixhunter")]


def test_the_hold_is_kept_and_doubles_when_the_flood_returns(desk):
    desk.start(max_hold_seconds=2000)
    [first] = desk.see("opened", surge())
    assert first.confirmed and desk.hidden == ["10.0.1.5/32"]
    for round, hold in enumerate([600, 1200, 2000]):
        desk.visible = False
        desk.step(hold - 1)
        assert desk.calls() == [BAN, UNBAN] * round + [BAN]
        desk.step(1)
        assert desk.calls() == [BAN, UNBAN] * (round + 1) and desk.hidden == []
        desk.visible = True
        desk.step(2)


def test_a_flood_that_is_still_seen_keeps_its_rule(desk):
    desk.start()
    desk.see("opened", surge())
    desk.visible = True
    desk.step(5000)
    assert desk.calls() == [BAN]
    desk.see("ended", ended(surge()))
    assert desk.calls() == [BAN, UNBAN]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"severity": "warning"}, "not critical"),
        ({"evidence": {"trusted_share": 0.9}}, "allow-listed"),
        ({"evidence": {"origin": "session"}}, "ask/tell"),
        ({"evidence": {"trigger": "blatant"}}, "not yet known"),
        ({"normal": {"tcp_large": 50}}, "100% of the normal traffic"),
    ],
)
def test_what_is_doubtful_waits_for_approval(desk, fields, reason):
    desk.start()
    [proposal] = desk.see("opened", surge(**fields))
    assert proposal.state == "proposed" and reason in proposal.reasons[0] and not desk.calls()
    desk.mitigator.approve(proposal.id, "noc", "customer called", hold_seconds=60)
    desk.step()
    assert len(desk.calls()) == 1 and desk.notes[-1] == ("mitigation active", "noc")
    desk.step(60)
    desk.visible = True
    assert [m.state for m in desk.step()] == ["proposed"] and len(desk.calls()) == 2


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [
        ("10.9.0.1/32", "not inside"),
        ("10.0.0.0/15", "not inside"),
        ("10.0.0.0/21", "wider than /22"),
        ("2001:db8::/40", "wider than /48"),
        ("10.0.53.0/24", "10.0.53.53/32 is protected"),
    ],
)
def test_no_approval_passes_a_guard(desk, prefix, reason):
    desk.start(**EXABGP, protected=["10.0.53.53/32"])
    [refused] = desk.see("opened", surge(prefix=prefix))
    assert refused.state == "refused"
    with pytest.raises(Conflict, match=reason):
        desk.mitigator.approve(refused.id, "noc", "")
    assert desk.mitigator.reconcilers["exabgp"].pending() == 0


def test_a_carpet_gets_flowspec_and_never_a_blackhole_or_a_ban(desk):
    desk.start(exabgp={"pipe": "unused.in", "rules": ["blackhole", "flowspec"]})
    [only] = desk.see("opened", surge(prefix="10.0.4.0/22"))
    assert (only.state, only.rule.type, desk.calls()) == ("active", "flowspec", [])
    wider = surge(prefix="10.0.4.0/22", attack={"ntp_reflection": 1e5, "fragments": 1e5})
    desk.see("changed", wider)
    assert desk.mitigator.reconcilers["exabgp"].pending() == 2


def test_the_largest_floods_get_the_routes_and_the_next_waits_for_room(desk):
    desk.start(max_routes=2)
    floods = [surge(f"d{n}", f"10.0.0.{n}/32", {"syn": n * 1000}) for n in (1, 3, 2)]
    desk.see("opened", *floods)
    assert desk.calls() == ["10.0.0.3 incoming 3000 ban", "10.0.0.2 incoming 2000 ban"]
    desk.step(600)
    assert desk.calls()[-1] == "10.0.0.1 incoming 1000 ban"


def test_an_operators_withdrawal_is_not_overruled_even_after_a_restart(desk):
    desk.start()
    [active] = desk.see("opened", surge())
    desk.visible = True
    desk.mitigator.withdraw(active.id, "noc", "wrong host")
    desk.step()
    desk.start()
    desk.see("opened", surge())
    assert desk.calls() == [BAN, UNBAN]


@pytest.mark.parametrize(
    "settings",
    [{"protected": ["10.0.1.0/24"]}, {"mode": "dry-run"}, {"mode": "dry-run", "script": None}],
)
def test_a_ban_is_lifted_once_the_settings_forbid_it(desk, settings):
    desk.start()
    desk.see("opened", surge())
    desk.start(**settings)
    assert desk.calls() == [BAN, UNBAN]


def test_a_restart_neither_repeats_a_ban_nor_forgets_its_unban(desk):
    desk.start()
    desk.see("opened", surge())
    desk.start()
    assert desk.calls() == [BAN] and desk.hidden == ["10.0.1.5/32"]
    desk.now += 600
    desk.start()
    desk.step(119)
    assert desk.calls() == [BAN], "the flood may be there, and not yet reported"
    desk.step(1)
    assert desk.calls() == [BAN, UNBAN]


def test_two_incidents_on_one_address_share_a_ban(desk):
    desk.start()
    desk.see("opened", surge("a"))
    desk.step(300)
    desk.see("opened", surge("b", direction="out"))
    desk.step(300)
    assert desk.calls() == [BAN]
    desk.step(300)
    assert desk.calls() == [BAN, UNBAN]


def test_traffic_declared_expected_is_let_through_at_once(desk):
    desk.start()
    desk.see("opened", surge())
    desk.see("ended", ended(surge(), end_reason="expected"))
    assert desk.calls() == [BAN, UNBAN]


def test_nothing_is_applied_that_could_not_be_written_down(desk):
    desk.start()
    with full_disk(), pytest.raises(StateError):
        desk.see("opened", surge())
    assert not desk.mitigator.reconcilers["script"].pending()
    desk.step()
    assert desk.calls() == [BAN]


def test_a_failing_script_bans_a_few_times_and_unbans_until_it_works(desk, tmp_path):
    recording_script(tmp_path, "exit 1")
    desk.start()
    desk.see("opened", surge())
    desk.step()
    [active] = desk.step()
    assert desk.calls() == [BAN] * 3 and not active.confirmed
    desk.step(600)
    recording_script(tmp_path)
    desk.start()
    assert desk.calls() == [BAN] * 3 + [UNBAN] * 3


def test_the_script_reads_a_report_and_none_of_our_secrets(desk, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFIXHUNTER_ADMIN_TOKEN", "hush")
    recording_script(tmp_path, f'cat > "{tmp_path}/$4"; env > "{tmp_path}/env"')
    desk.start()
    desk.see("opened", surge(prefix="2001:db8::/64", evidence={"top_hosts": {"2001:db8::7": 1}}))
    desk.step(600)
    assert (tmp_path / "ban").read_text().startswith("IP: 2001:db8::7\n")
    assert (tmp_path / "unban").read_text() == "" and "hush" not in (tmp_path / "env").read_text()


def test_a_script_that_hangs_is_killed(desk, tmp_path):
    recording_script(tmp_path, "sleep 600")
    desk.start(script_timeout_seconds=0.2)
    emit(desk.store, "opened", surge())
    desk.mitigator.step()
    with pytest.raises(Undelivered, match=r"killed after 0\.2 s"):
        desk.mitigator.reconcilers["script"].step()
