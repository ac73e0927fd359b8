"""The API as its clients use it."""

import json
import zipfile
from io import BytesIO
from urllib.parse import quote

import pytest

from equipoise.service.nightly import run_nightly
from tests.daemon.serving import ARMS, PASSWORD, SURVIVAL, TRIAL, answer, enrolment, kit_list, masked
from tests.trials import EXAMPLES, csv, import_counts

SIGNED = {"reason": "as minuted", "password": PASSWORD}


def test_a_trial_is_run_from_its_start_to_its_audit(api):
    def stored(who, path, **body):
        return list(answer(api.post(who, path, **body))["changes"])

    def about(participant, path, **body):
        return stored("site", path, participant=participant, reason="as found", **body)

    start = {"design": masked().document(), "documents": {"protocol.pdf": "ab" * 32}, "password": PASSWORD}
    assert answer(api.post("statistician", "/v1/trials", **start), 201)["phase"] == "recruiting"
    assert answer(api.request("pharmacist", "POST", "imports/kits", content=kit_list(20)))["rows"] == 20
    kits = [answer(api.post("site", "randomizations", **enrolment(f"P-{n}")), 201)["kit"] for n in range(4)]
    arm = ARMS[int(kits[0][-4:]) % 2]
    assert answer(api.get("pharmacist", "dispensing/P-0"))["arm"] == arm
    assert answer(api.post("site", "unblindings", participant="P-0", **SIGNED))["arm"] == arm
    replacement = answer(api.post("site", "kits/replacements", participant="P-0", reason="dropped"))["kit"]
    assert replacement != kits[0] and ARMS[int(replacement[-4:]) % 2] == arm
    spare = answer(api.get("pharmacist", "kits"))[0]["codes"]
    assert stored("pharmacist", "kits/retirements", codes=spare[:1], condition="expired") == ["KitsRetired"]
    manual = enrolment("M-1", arm=ARMS[0], kit=spare[1], randomized_at="2027-01-04T10:00:00+01:00", reason="outage")
    assert stored("pharmacist", "manual-assignments", **manual) == ["ParticipantRandomized"]

    assert about("P-0", "outcomes", values={"response": 0}) == ["OutcomesRecorded"]
    assert about("P-0", "outcomes/retractions", outcomes=["response"]) == ["OutcomesRetracted"]
    assert about("P-1", "outcomes/missing", outcomes=["response"]) == ["OutcomesRecorded"]
    assert about("P-1", "strata-corrections", strata={"stage": 2}) == ["StrataCorrected"]
    about("P-1", "withdrawals"), about("P-2", "randomized-in-error"), about("P-3", "duplicates", same_as="P-2")
    flags = [each["flags"] for each in answer(api.get("site", "participants", search="p-"))["participants"]]
    assert flags == [["duplicate"], ["in_error"], ["withdrawn"], ["unblinded"]]

    assert stored("coordinator", "sites", site=7) == ["SiteAdded"]
    assert stored("coordinator", "sites/suspend", site=7, reason="audit") == ["SiteSuspended"]
    assert stored("coordinator", "sites/reinstate", site="7", reason="passed") == ["SiteReinstated"]
    assert stored("coordinator", "pause", reason="audit") == ["TrialPaused"]
    assert stored("coordinator", "resume", reason="passed") == ["TrialResumed"]
    larger = answer(api.get("statistician", "design")) | {"max_participants": 300}
    assert answer(api.post("committee", "what-if", design=larger))["hypothetical"]
    assert stored("statistician", "amendments", design=larger, **SIGNED) == ["DesignAmended"]
    assert stored("statistician", "looks", reason="asked for") == ["LookTaken"]
    assert answer(api.get("coordinator", "progress"))["max_participants"] == 300
    assert stored("statistician", "end-recruitment", **SIGNED) == ["RecruitmentEnded"]
    assert stored("statistician", "close", **SIGNED) == ["TrialClosed"]
    assert list(answer(api.get("statistician", "analysis", reps=100))["arms"]) == ARMS
    report = api.get("committee", "analysis/report", reps=100).text
    assert all(words in report for words in ("A masked trial", *ARMS, "<svg"))
    assert stored("statistician", "reopen", **SIGNED) == ["TrialReopened"]

    kept = answer(api.post("auditor", "checkpoints"))
    audit = answer(api.post("auditor", "audit", checkpoints=[kept]))
    assert (audit["ok"], audit["decisions"], audit["manual"], audit["uncovered"]) == (True, 4, 1, 0)
    assert not answer(api.post("auditor", "audit", checkpoints=[kept | {"head": "0" * 64}]))["ok"]
    assert zipfile.ZipFile(BytesIO(api.get("auditor", "exports/bundle").content)).testzip() is None
    assert len(api.get("auditor", "exports/csv").text.splitlines()) == 6
    (closed,) = answer(api.get("auditor", "events", type="TrialClosed"))["events"]
    assert (closed["actor"]["interface"], closed["actor"]["signature"]["name"]) == ("api", "Statistician")


def test_a_design_may_come_as_toml_and_every_problem_in_it_is_listed(api):
    text = (EXAMPLES / "thompson.toml").read_text()
    assert api.post("statistician", "/v1/trials", design=text, password=PASSWORD).status_code == 403
    text = text.replace('id = "thompson"', 'id = "masked"')
    bad = text.replace("burn_in", "burnin").replace('"open"', '"opne"')
    problems = answer(api.post("statistician", "/v1/trials", design=bad, password=PASSWORD), 422)["problems"]
    assert "burnin" in str(problems) and "masking" in str(problems)
    answer(api.post("statistician", "/v1/trials", design=text, password=PASSWORD), 201)
    assert answer(api.get("site", "/v1/trials")) == ["masked"]


def test_a_repeat_gets_the_same_body_and_one_with_other_details_a_conflict(api):
    api.start("open")
    first = api.post("site", "randomizations", **enrolment("P-1"))
    again = api.post("site", "randomizations", **enrolment(" p-1"))
    assert (first.status_code, again.status_code, again.content) == (201, 200, first.content)
    assert set(first.json()) == {"participant", "randomized_at", "receipt", "arm"}
    other = api.post("site", "randomizations", **enrolment("P-1", strata={"stage": "2"}))
    assert other.headers["content-type"] == "application/problem+json"
    assert answer(other, 409).keys() >= {"type", "title", "status", "detail"}


def test_ids_may_hold_any_printable_character(api):
    api.start("open")
    for participant in ["01/002", "a//b/", "50% ?#&+", "Zoë 患者", "<b>'\"\\"]:
        given = answer(api.post("site", "randomizations", **enrolment(participant)), 201)
        for safe in ("", "/"):
            replayed = answer(api.get("auditor", f"decisions/{quote(participant, safe)}"))
            assert (replayed["participant"], replayed["arm"], replayed["verified"]) == (participant, given["arm"], True)
            assert answer(api.get("site", f"participants/{quote(participant, safe)}"))["participant"] == participant


def test_ids_sites_levels_and_arms_may_come_as_numbers(api):
    api.start("open", arms=[0, 0.5, 2], sites=[101], eligibility=[[0, 0.5]])
    api.add("nurse-101", "site", site="101")
    body = {"participant": 0, "site": 101, "strata": {"stage": 1}, "eligible": [0, 0.5]}
    given = answer(api.post("nurse-101", "randomizations", **body), 201)
    assert given["participant"] == "0" and given["arm"] in ("0", "0.5")
    for spelling in ("0", 0.0):
        assert answer(api.post("nurse-101", "randomizations", **body | {"participant": spelling})) == given
    for unclear in (1.10, True, None, 1e20):
        assert api.post("nurse-101", "randomizations", **body | {"participant": unclear}).status_code == 422


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "participant"),
        (b'{"participant": "P-1", "site": "leeds", "strata": {"stage": 1}, "elligible": []}', "elligible"),
        (b'{"participant": "P-1", "site": "leeds", "strata": []}', "strata"),
        (b'{"participant": "P-1", "site": "leeds"}', "stage"),
        (b'{"participant": "P\\u0000", "site": "leeds", "strata": {"stage": 1}}', "printed"),
        (b'{"participant": "\\ud800"}', "JSON"),
        (b"\xff\xfe{", "JSON"),
        (b"[" * 5000, "JSON"),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_refused_by_name_and_stores_nothing(api, content, named):
    api.start("open")
    assert named in answer(api.request("site", "POST", "randomizations", content=content), 422)["detail"]
    assert api.home.ledger.head("trial/masked").seq == 1


def test_a_problem_gives_programs_a_code_and_the_field_at_fault(api):
    api.start("open")
    refused = [
        api.post("site", "randomizations", **enrolment("P-1", strata={"stage": None})),
        api.post("site", "randomizations", **enrolment("P-1", "york")),
        api.get("site", "participants", limit=[1, 2]),
        api.post(None, "randomizations"),
    ]
    assert [(each.json()["code"], each.json()["field"]) for each in refused] == [
        ("invalid", "strata.stage"),
        ("forbidden", "site"),
        ("invalid", "limit"),
        ("unauthenticated", None),
    ]


def test_a_signed_action_needs_the_right_password_which_is_never_repeated(api):
    api.start("open")
    responses = [
        api.post("statistician", "close", reason="done"),
        api.post("statistician", "close", reason="done", password=PASSWORD + "!"),
        api.post("statistician", "reopen", password=PASSWORD),
        api.post("statistician", "close", password=[PASSWORD]),
        api.post("statistician", "close", pasword=PASSWORD),
        api.request("statistician", "POST", "close", content=json.dumps({"password": PASSWORD})[:-1]),
    ]
    assert [response.status_code for response in responses] == [403, 403, 422, 422, 422, 422]
    assert PASSWORD not in "".join(response.text for response in responses) + str(api.log)
    assert answer(api.get("site", TRIAL))["phase"] == "recruiting"


def test_a_write_under_a_used_key_gets_the_first_answer_even_after_a_change_of_password(api):
    api.start("open")
    first = answer(api.post("statistician", "end-recruitment", "key-1", **SIGNED))
    answer(api.post("statistician", "resume", **SIGNED))
    change = {"name": "statistician", "password": PASSWORD, "new_password": PASSWORD * 2, "keep_tokens": True}
    answer(api.post(None, "/v1/password", **change))
    again = {"password": PASSWORD * 2, "reason": SIGNED["reason"]}
    assert answer(api.post("statistician", "end-recruitment", "key-1", **again)) == first
    assert answer(api.get("site", TRIAL))["phase"] == "recruiting"
    assert api.post("statistician", "close", "key-1", **again).status_code == 409


def test_an_upload_is_read_by_its_options_previewed_and_keyed_by_its_content(api):
    import_counts(api.start("open", strata=None, sites=["main"]), {ARMS[0]: (0, 1)})
    sheet = csv(("who", "result"), (f"H-{ARMS[0]}-1", "cured"))
    options = {"column": ["participant=who", "response=result"], "recode": "response:cured=1", "reason": "checked"}

    def upload(content=sheet, key=None, **more):
        return api.request("coordinator", "POST", "imports/outcomes", key, content=content, params=options | more)

    assert answer(upload(dry_run=True))["corrections"] == 1
    assert "dryrun" in answer(upload(dryrun=True), 422)["detail"]
    assert "line 2" in answer(upload(sheet.replace(b"cured", b"so-so")), 422)["problems"][0]
    assert answer(upload(key="k"))["changes"] == answer(upload(key="k"))["changes"] == {"OutcomesRecorded": 1}
    assert upload(sheet.replace(b"cured", b"0"), key="k").status_code == 409


def test_a_new_person_gets_from_a_temporary_password_to_a_token_that_can_be_revoked(api):
    api.start("open")
    grants = [{"role": "site", "trial": "masked", "sites": ["york"]}]
    answer(api.post("admin", "/v1/accounts", name="nurse-york", grants=grants, new_password=PASSWORD), 201)
    assert api.post(None, "/v1/tokens", name="nurse-york", password=PASSWORD).status_code == 403
    answer(api.post(None, "/v1/password", name="nurse-york", password=PASSWORD, new_password=PASSWORD * 2))
    made = answer(api.post(None, "/v1/tokens", name="nurse-york", password=PASSWORD * 2, days=1), 201)
    assert made["expires_at"] == "2027-01-05T09:00:00Z"
    answer(api.post(made["token"], "randomizations", **enrolment("Y-1", "york")), 201)
    assert answer(api.post("admin", f"/v1/tokens/{made['id']}/revoke"))["revoked"]
    refused = api.get(made["token"], "/v1/me")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_guessing_a_password_gets_429(api):
    responses = [api.post(None, "/v1/tokens", name="admin", password="a guess") for _ in range(6)]
    assert [response.status_code for response in responses] == [401] * 5 + [429]
    assert 899 <= int(responses[-1].headers["retry-after"]) <= 901


def test_the_metrics_give_the_age_of_the_last_clean_check(api, clock):
    api.start("open")
    assert "equipoise_last_clean_check_age_seconds +Inf" in api.get(None, "/metrics").text
    run_nightly(api.home)
    clock.advance(hours=2)
    assert "equipoise_last_clean_check_age_seconds 7200.0" in api.get(None, "/metrics").text
    assert [(run["day"], run["clean"]) for run in answer(api.get("coordinator", "nightly"))] == [("2027-01-04", True)]


def test_covariates_and_a_time_to_event_are_recorded_and_a_stale_change_is_refused(api):
    api.start("open", **SURVIVAL)
    answer(api.post("site", "randomizations", **enrolment("P-1", covariates={"age": 71})), 201)
    seen = answer(api.get("site", "participants/P-1"))
    assert seen["covariates"] == {"age": 71}
    change = {"participant": "P-1", "revision": seen["revision"], "reason": "from the notes"}
    answer(api.post("coordinator", "covariates", values={"age": 17.5}, **change))
    for path, fields in {
        "covariates": {"values": {"age": 72}},
        "outcomes": {"values": {"response": 1}},
        "outcomes/missing": {"outcomes": ["response"]},
        "strata-corrections": {"strata": {"stage": 2}},
    }.items():
        assert answer(api.post("site", path, **change, **fields), 409)["code"] == "stale"
    answer(api.post("site", "outcomes", participant="P-1", values={"death": 1}), 422)
    answer(api.post("site", "outcomes", participant="P-1", values={"death": 1, "death_days": 0}))
    now = answer(api.get("site", "participants/P-1"))
    assert (now["covariates"], now["outcomes"]["death"]["value"]) == ({"age": 17.5}, 1)
    history = answer(api.get("site", "participant-histories/P-1"))
    assert [(entry["by"], entry["data"].get("reason")) for entry in history] == [
        ("coordinator", "from the notes"),
        ("site", None),
    ]


def test_a_kit_leads_to_its_holder_whose_arm_is_told_for_safety_and_after_closing(api):
    trial = api.start(kits=10)
    kit = trial.randomize(**enrolment("P-1")).kit
    arm = ARMS[int(kit[-4:]) % 2]
    assert [each["participant"] for each in answer(api.get("site", "participants", search=kit))["participants"]] == [
        "P-1"
    ]
    assert answer(api.post("safety", "safety-unblindings", participant=kit, **SIGNED))["arm"] == arm
    assert answer(api.get("site", "participant-histories/P-1")) == []
    assert {alert["kind"] for alert in answer(api.get("coordinator", "/v1/alerts"))} == {"access"}

    (shelf,) = [each["codes"] for each in answer(api.get("pharmacist", "kits")) if each["arm"] == arm]
    given = {"participant": "P-1", "reason": "dropped", "kit": shelf[0]}
    answer(api.post("site", "kits/replacements", **given), 403)
    assert answer(api.post("pharmacist", "kits/replacements", **given))["kit"] == shelf[0]
    answer(api.post("pharmacist", "kits/counts", site="leeds", codes=shelf[1:2]))
    assert [code for each in answer(api.get("pharmacist", "kits")) for code in each["codes"]] == shelf[1:2]
    assert answer(api.get("coordinator", "kits/warnings")) == ["leeds"]
    assert {alert["kind"] for alert in answer(api.get("pharmacist", "/v1/alerts", trial="masked"))} == {"low-stock"}

    assert answer(api.get("site", "site-arms/leeds"), 409)["code"] == "not_closed"
    trial.close("Done")
    assert [(each["participant"], each["arm"]) for each in answer(api.get("site", "site-arms/leeds"))] == [("P-1", arm)]


def test_misdated_events_are_corrected_with_a_signature(api, clock):
    trial = api.start("open")
    clock.advance(days=30)
    trial.randomize(**enrolment("P-1"))
    clock.advance(days=-30)
    assert answer(api.post("site", "randomizations", **enrolment("P-2")), 409)["code"] == "clock_behind"
    answer(api.post("statistician", "time-corrections", at=clock.now.isoformat(), reason="clock"), 403)
    answer(api.post("statistician", "time-corrections", at=clock.now.timestamp(), **SIGNED), 422)
    answer(api.post("statistician", "time-corrections", at=clock.now.isoformat(), **SIGNED))
    assert answer(api.get("site", "participants/P-1"))["randomized_at"] == "2027-01-04T09:00:00Z"
    answer(api.post("site", "randomizations", **enrolment("P-2")), 201)


def test_a_site_gets_its_time_zone_when_it_is_added_or_later(api):
    api.start("open")
    answer(api.post("coordinator", "sites", site="oslo", zone="Europe/Oslo"))
    answer(api.post("coordinator", "sites/zone", site="leeds", zone="Europe/London"))
    assert answer(api.get("coordinator", TRIAL))["zones"] == {"oslo": "Europe/Oslo", "leeds": "Europe/London"}


def test_a_read_refuses_a_query_that_it_would_ignore(api):
    api.start()
    assert "no query parameters" in answer(api.get("statistician", "audit", as_of=1), 422)["detail"]
    assert api.get(None, "/healthz", probe=1).is_success


def test_the_openapi_document_describes_health_and_kept_checkpoints_and_names_only_accounts_roles(api):
    document = answer(api.get(None, "/openapi.json"))
    schemas, paths = document["components"]["schemas"], document["paths"]
    health = paths["/healthz"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    assert schemas[health["$ref"].rpartition("/")[2]]["required"] == ["status"]
    kept = schemas["Kept"]["properties"]["checkpoints"]["items"]
    assert set(kept["required"]) == {"stream", "length", "head", "at", "public_key", "signature"}
    assert paths["/v1/trials/{trial}/randomizations"]["post"]["description"].endswith("For: site.")
