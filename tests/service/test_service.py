"""One service, from its schedule and its forms to the dashboard, through a stop and a kill. The tests share it in order."""

import re
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.databases import unavailable
from tests.pipeline.zoos import value_of, write_model
from tests.service.harness import SECRET, Service, chat, commit_event, get, hub, post
from tests.services import wait_until
from zoosmith.infra.process.locks import locked

pytestmark = pytest.mark.xdist_group("service")

DUE = datetime.now(UTC) + timedelta(hours=12)
CONFIG = f"""
measure_latency = false

[zoos.vision]
source = "vision"
destination = "out/vision"
schedule = "30 {(DUE.hour + 9) % 24} * * *"
timezone = "Asia/Tokyo"

[zoos.hub]
source = "hf://owner/repo"
destination = "out/hub"
schedule = ""

[zoos.unmounted]
source = "unmounted"
destination = "out/unmounted"
schedule = ""
"""
MARKUP = "<!channel> *a* [b](c) | <img src=x>.onnx"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "zoosmith.toml").write_text(CONFIG)
    write_model(folder / "vision" / "a.onnx")
    with chat() as (chat_url, messages), hub() as (hub_url, commits), ExitStack() as stack:
        secrets = {"ZOOSMITH_WEBHOOK_SECRET": SECRET, "ZOOSMITH_SLACK_WEBHOOK_URL": chat_url}
        service = Service(folder, HF_ENDPOINT=hub_url, **secrets)
        service.messages, service.commits = messages, commits
        service.start = lambda: stack.enter_context(service.running())
        yield service.start()


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or unavailable("chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        yield page


def told(service, words):
    return wait_until(lambda: [message for message in service.messages if words in message], words)


def commit(service, name, value):
    old, new = [None, *service.commits][-1], f"{len(service.commits) + 1:040x}"
    content = write_model(service.folder / "scratch.onnx", value).read_bytes()
    service.commits[new] = service.commits.get(old, {}) | {name: content}
    url = f"{service.url}/webhooks/huggingface?secret={SECRET}"
    assert [post(url, json=commit_event(old, new)).status_code for _ in range(2)] == [202, 200]
    return old or ""


def test_a_run_from_the_form_shows_its_summary_and_reaches_the_dashboard(service, page):
    (service.folder / "vision" / MARKUP).write_bytes(b"not a model")
    page.goto(f"{service.prefect_url}/deployments/deployment/{service.deployments()['one-model']}/run")
    expect(page.get_by_text("Its path below the zoo")).to_be_visible()
    page.get_by_role("textbox", name="zoo", exact=True).fill("vision")
    page.get_by_role("textbox", name="model", exact=True).fill(MARKUP)
    page.get_by_role("button", name="Submit").click()
    (run,) = wait_until(lambda: service.runs("one-model"))
    service.wait_for(run["id"], "Failed")

    artifacts = service.prefect("artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
    by_type = {artifact["type"]: artifact for artifact in artifacts}
    assert by_type["progress"]["data"] == 100
    page.goto(f"{service.prefect_url}/artifacts/artifact/{by_type['markdown']['id']}")
    page.goto(page.get_by_role("table").get_by_role("link", name=MARKUP, exact=True).get_attribute("href"))
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    page.goto(service.url)
    expect(page.get_by_role("heading", name="Needs attention")).to_be_visible()

    message = service.runs("one-model")[0]["state"]["message"]
    assert re.search(f"• {re.escape(MARKUP)}, failure: .+ {service.url}/models/1", message)
    logs = {"flow_run_id": {"any_": [run["id"]]}}
    wait_until(
        lambda: any(f"{MARKUP}: failed" in each["message"] for each in service.prefect("logs/filter", logs=logs))
    )

    (digest,) = service.messages
    assert "vision: 1 failed; 1 new regression\n• &lt;!channel&gt;" in digest
    assert digest.endswith(f"{service.url}/regressions?zoo=vision")
    only = {"event": {"name": ["zoosmith.regression.opened"]}}
    (event,) = wait_until(lambda: service.prefect("events/filter", filter=only)["events"], "the event")
    assert (event["payload"]["model"], event["payload"]["kind"]) == (MARKUP, "failure")
    (service.folder / "vision" / MARKUP).unlink()


def test_a_commit_on_the_hub_runs_just_the_model_that_it_changed(service):
    service.delivered(commit(service, "first.onnx", 1))
    service.delivered(commit(service, "second[1].onnx", 2))
    assert [run["parameters"]["models"] for run in service.runs("webhooks")] == [["first.onnx"], ["second[[]1].onnx"]]
    assert value_of(service.folder / "out" / "hub" / "second[1].onnx") == 2
    assert [run["trigger"] for run in service.api("runs?zoo=hub")] == ["webhook", "webhook"]


def test_a_missing_folder_is_pointed_out_at_the_start(service):
    assert re.findall(r"(\S+): there is no folder", service.log.read_text()) == ["zoos.unmounted.source"]


def test_a_run_that_breaks_off_says_why(service):
    service.wait_for(service.launch("nightly-unmounted"), "Failed")
    assert "there is no such folder" in told(service, "broke off")[0]


def test_a_mistake_in_the_form_is_told_in_its_own_terms(service):
    mistyped = service.launch("any-zoo", zoo="vison")
    clashing = service.launch("any-zoo", zoo="vision\n", out="out/hub\n")
    for run in (mistyped, clashing):
        service.wait_for(run, "Failed")
    first, second = (run["state"]["message"] for run in service.runs("any-zoo"))
    assert first.endswith("there is no zoo or folder 'vison'; the zoos are vision, hub, unmounted")
    assert second.endswith("is the destination of the zoo hub; choose another destination, or turn on `replace`")


@pytest.mark.parametrize("trigger", ["manual", "schedule"])
def test_a_nightly_that_cannot_read_its_configuration_is_in_the_history(service, trigger):
    (file := service.folder / "zoosmith.toml").write_text("[zoos")
    service.wait_for(service.launch("nightly-unmounted", trigger=trigger), "Failed")
    file.write_text(CONFIG)
    run = service.api("runs?zoo=unmounted")[0]
    assert (run["state"], run["trigger"]) == ("crashed", trigger) and "zoosmith.toml" in run["error"]


@pytest.mark.parametrize("headers", [{"Origin": "https://other.example"}, {"Host": "other.example"}])
def test_another_site_cannot_use_the_prefect_server(service, headers):
    url = f"{service.prefect_url}/api/deployments/{service.deployments()['nightly-vision']}/create_flow_run"
    assert post(url, content=b"{}", headers=headers).status_code == 403
    answer = get(f"{service.prefect_url}/api/admin/version", headers=headers)
    assert "access-control-allow-origin" not in answer.headers


def test_runs_of_a_nightly_take_turns_and_can_be_cancelled(service):
    (out := service.folder / "out" / "vision").mkdir(parents=True, exist_ok=True)
    with locked(out):  # so nothing can be published
        first, second = service.launch("nightly-vision"), service.launch("nightly-vision")
        service.wait_for_a_model(first)
        assert service.state(second) in ("Scheduled", "Late")
        service.prefect(f"flow_runs/{first}/set_state", state={"type": "CANCELLING"})
        service.wait_for(first, "Cancelled")
    wait_until(
        lambda: service.task_states(first) - {"Cached"} == {"Completed", "Cancelled"}, "its tasks to be Cancelled"
    )
    service.wait_for(second, "Completed")
    assert [run["state"] for run in service.api("runs?zoo=vision")[:2]] == ["finished", "cancelled"]
    assert not any("crashed" in message for message in service.messages)


@pytest.mark.parametrize("moment", ["Pending", "Running"])
def test_a_cancelled_webhook_run_ends_its_deliveries(service, moment):
    earlier = len(service.runs("webhooks"))
    with locked(service.folder / "out" / "hub"):
        subject = commit(service, f"{moment}.onnx", 5)
        (run,) = wait_until(lambda: service.runs("webhooks")[earlier:])
        if moment == "Running":
            service.wait_for_a_model(run["id"])
        service.prefect(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        assert [(each["state"], each["attempts"]) for each in service.delivered(subject)] == [("cancelled", 1)]
        service.wait_for(run["id"], "Cancelled")
    assert len(service.runs("webhooks")) == earlier + 1
    assert not (service.folder / "out" / "hub" / f"{moment}.onnx").exists()


def test_the_schedule_and_the_deliveries_survive_a_kill_and_days_of_downtime(service):
    write_model(service.folder / "vision" / "a.onnx", 3)
    due = f"{DUE:%Y-%m-%dT%H}:30:00Z"
    wait_until(
        lambda: service.api("status")["schedule"] == [{"zoo": "vision", "last": None, "next": due, "is_paused": False}],
        "a schedule",
    )
    with locked(service.folder / "out" / "vision"), locked(service.folder / "out" / "hub"):
        killed, subject = service.launch("nightly-vision"), commit(service, "third.onnx", 3)
        service.wait_for(killed, "Running")
        wait_until(lambda: service.runs("webhooks")[-1]["state_name"] == "Running")
        assert service.stop(signal.SIGKILL) == -signal.SIGKILL
    with closing(sqlite3.connect(service.home / "prefect" / "prefect.db")) as database, database:
        for days, (run,) in enumerate(database.execute("SELECT id FROM flow_run WHERE auto_scheduled").fetchall(), 1):
            time = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d %H:%M:%S.%f}"
            update = "UPDATE flow_run SET expected_start_time = ?, next_scheduled_start_time = ?, idempotency_key = id"
            database.execute(f"{update} WHERE id = ?", (time, time, run))
        database.execute(
            "UPDATE flow_run SET end_time = '2020-01-01 00:00:00.000000' WHERE name IN ('vison', 'vision' || char(10))"
        )

    service.start()
    wait_until(lambda: not service.runs("any-zoo"), "the old run to be pruned")
    assert service.state(killed) == "Crashed"
    assert service.delivered(subject)[0]["attempts"] == 2
    assert value_of(service.folder / "out" / "hub" / "third.onnx") == 3
    late = [run["id"] for run in service.runs("nightly-vision") if run["auto_scheduled"]][:3]
    for run, state in zip(late, ("Missed", "Missed", "Completed"), strict=True):
        service.wait_for(run, state)
    assert value_of(service.folder / "out" / "vision" / "a.onnx") == 3
    assert service.api("runs?zoo=vision")[0]["trigger"] == "schedule"
    assert len(told(service, "vision: a run crashed")) == len(told(service, "missed its time")) == 1
    wait_until(lambda: [each["next"] for each in service.api("status")["schedule"]] == [due], "the schedule")


def test_a_cancelled_run_is_not_the_next_and_a_paused_schedule_says_so(service):
    def schedule():
        return service.api("status")["schedule"][0]

    coming = next(run for run in service.runs("nightly-vision") if run["state_name"] == "Scheduled")
    due = schedule()["next"]
    service.prefect(f"flow_runs/{coming['id']}/set_state", state={"type": "CANCELLED"})
    wait_until(lambda: schedule()["next"] > due, "the run after it")
    post(f"{service.prefect_url}/api/deployments/{coming['deployment_id']}/pause_deployment").raise_for_status()
    wait_until(lambda: schedule()["is_paused"], "the pause")


def test_it_stops_in_the_middle_of_a_run_and_leaves_no_secret(service):
    with locked(service.folder / "out" / "hub"):
        commit(service, "fourth.onnx", 4)
        wait_until(lambda: service.runs("webhooks")[-1]["state_name"] == "Running")
        service.wait_for_a_model(service.runs("webhooks")[-1]["id"])
        assert service.stop(signal.SIGINT) == 0
    assert "hub (webhooks): Crashed. The service was stopped." in service.log.read_text()
    for file in filter(lambda path: path.is_file(), service.folder.rglob("*")):
        assert SECRET.encode() not in file.read_bytes() and b"hush-hush" not in file.read_bytes(), file
