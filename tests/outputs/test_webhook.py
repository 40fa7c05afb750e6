import base64
import hashlib
import hmac

import pytest

from prefixhunter.detect.detection import Detection
from prefixhunter.outputs.options import OutputSettings, WebhookSettings
from prefixhunter.outputs.webhook import Webhook, generated_secret
from tests.outputs.rigs import emit, ended, full_disk, surge

KEY = b"0123456789abcdef01234567"


@pytest.fixture
def hook(store, inbox, running):
    def start(**settings):
        secret = "whsec_" + base64.b64encode(KEY).decode()
        return running(
            Webhook("webhook", WebhookSettings(url=inbox.url, **settings), store, secret)
        )

    return start


def told(inbox):
    return [(h["Prefixhunter-Event"], Detection.model_validate_json(b).id) for h, b in inbox.taken]


def test_the_body_is_the_detection_and_is_signed(store, inbox, hook, until):
    worker = hook()
    emit(store, "opened", surge())
    worker.wake()
    [(headers, body)] = until(lambda: inbox.taken)
    assert Detection.model_validate_json(body) == surge()
    signed = b".".join(
        [headers["webhook-id"].encode(), headers["webhook-timestamp"].encode(), body]
    )
    digest = hmac.new(KEY, signed, hashlib.sha256).digest()
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def test_only_news_of_the_wanted_severity_since_it_was_configured(store, inbox, hook):
    emit(store, "opened", surge("before"))
    worker = hook(min_severity="critical")
    emit(store, "opened", surge("a", severity="warning"), surge("b"))
    emit(store, "changed", surge("a"))
    emit(store, "updated", surge("a"))
    emit(store, "ended", ended(surge("b")))
    worker.stop(10)
    assert told(inbox) == [("opened", "b"), ("changed", "a"), ("ended", "b")]


def test_pending_notifications_survive_a_restart_with_their_ids(store, inbox, hook, until):
    worker = hook()
    emit(store, "opened", surge("a"))
    worker.wake()
    until(lambda: inbox.taken)
    inbox.status = lambda _: 503
    emit(store, "opened", surge("b"))
    emit(store, "ended", ended(surge("b")))
    worker.wake()
    until(lambda: len(inbox.refused) >= 2)
    assert (worker.health().pending, worker.health().problem) == (2, "answered HTTP 503")
    worker.stop(10)
    inbox.status = lambda _: 200
    hook().stop(10)
    assert told(inbox) == [("opened", "a"), ("opened", "b"), ("ended", "b")]
    assert {h["Webhook-Id"] for h, _ in inbox.refused} == {inbox.taken[1][0]["Webhook-Id"]}


def test_a_refused_body_holds_up_no_other_and_is_not_lost(store, inbox, hook, until):
    worker = hook()
    inbox.status = lambda body: 400 if b'"id":"bad"' in body else 200
    emit(store, "opened", surge("bad"), surge("good"))
    worker.stop(10)
    assert told(inbox) == [("opened", "good")] and worker.health().problem
    inbox.status = lambda _: 200
    worker = hook()
    until(lambda: not worker.health().pending)
    assert told(inbox) == [("opened", "good"), ("opened", "bad")]


def test_a_full_disk_delays_no_alarm(store, inbox, hook, until):
    worker = hook()
    with full_disk():
        emit(store, "opened", surge())
        worker.wake()
        until(lambda: not worker.health().pending)
    assert store.problem and told(inbox) == [("opened", "d1")]


def test_secrets_stay_out_of_settings_health_and_logs(store, inbox, running, until, caplog):
    caplog.set_level("INFO")
    url = inbox.url.replace("//", "//user:hush1@") + "/hush2?key=hush3"
    settings = OutputSettings(webhooks=[{"url": url, "secret": "hush4" * 4}], alertmanagers=[url])
    inbox.status = lambda _: 500
    worker = running(Webhook("webhook", settings.webhooks[0], store, "hush4" * 4))
    emit(store, "opened", surge())
    worker.wake()
    until(lambda: worker.problem)
    assert inbox.refused[0][0]["Authorization"].startswith("Basic ")
    shown = f"{settings!r} {settings.model_dump_json()} {worker.health()} {caplog.text}"
    assert "hush" not in shown and "127.0.0.1" in caplog.text


def test_the_generated_secret_stays_the_same(tmp_path):
    assert generated_secret(tmp_path) == generated_secret(tmp_path) != generated_secret(None)
