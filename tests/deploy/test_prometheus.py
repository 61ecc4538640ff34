"""A real Prometheus scrapes `serve`, which streams what a replay streamed, with the same model."""

import json
import math
import re
import shutil
import subprocess
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml

from ripplekg.messages import encoder
from ripplekg.sources.synthetic import synthetic_events
from ripplekg.streams.kafka.broker import HOST, free_ports
from ripplekg.streams.tether import tethered
from tests.streams.harness import Site, until

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy" / "prometheus" / "alerts.yml"
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "dashboard.json").read_text())
MANUAL = (ROOT / "docs" / "reference" / "monitoring.md").read_text()

# With so few candidates, large cascades are cut, and recall is no trivial 1.
SETTINGS = {
    **{"rules": "icews", "scorer": "rules", "max_candidates": 8, "forecaster": "recurrency"},
    **{"retrain_every": "10y", "stale_after": "10y"},
}


def ask(port, path, **parameters):
    connection = HTTPConnection(HOST, port, timeout=60)
    connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
    with connection.getresponse() as response:
        body = response.read()
        assert response.status in (200, 503), body
        return json.loads(body)["data"] if response.status == 200 else None


def values(port, query):
    with suppress(ConnectionError):
        found = ask(port, "query", query=query) or {"result": []}
        return [float(one["value"][1]) for one in found["result"]]
    return []


@pytest.fixture(scope="module")
def scraped(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scraped")
    source, out, [port] = folder / "events.jsonl", folder / "replay", free_ports(0)
    source.write_bytes(encoder.encode_lines(synthetic_events(10_000)))
    with Site(broker, folder, **SETTINGS) as site:
        split = "--train-until", "2020-02-01", "--calibrate-until", "2020-07-01"
        site.succeed("replay", source, *split, "--out", out, broker="")
        report = json.loads((out / "report.json").read_text())
        shutil.copytree(out / "home" / "models", site.home / "models")
        server = site.worker(command="serve")
        site.succeed("produce", source, "--backfill", "--until", report["calibrate_until"])
        target = server.says(r"Metrics are at http://(\S+)/")[1]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "ripplekg", "static_configs": [{"targets": [target]}]}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [
            *("prometheus", f"--config.file={folder / 'prometheus.yml'}"),
            *(f"--storage.tsdb.path={folder / 'tsdb'}", f"--web.listen-address={HOST}:{port}"),
        ]
        with tethered(command, folder / "prometheus.log"):
            until(lambda: values(port, "ripplekg_update_sets_total") and server.is_ready())
            site.succeed("produce", source, "--since", report["calibrate_until"], "--rate", 300)
            for query, count in (
                ('ripplekg_coverage_labelled_events{window="all"}', report["events"]),
                ("ripplekg_forecast_labels", report["forecast"]["labels"]),
                ("ripplekg_update_sets_total", report["events"]),
            ):
                until(lambda query=query, count=count: values(port, query) == [count])
            yield SimpleNamespace(port=port, report=report)


def test_the_coverage_equals_that_of_the_replay(scraped):
    port, report = scraped.port, scraped.report
    assert 0.9 < report["coverage"]["recall"] < 1
    for field in (
        *("recall", "recall_low", "recall_high", "whole_cascades", "precision", "cascades"),
        *("proposals_per_true_update", "sure_share", "sure_precision"),
    ):
        shown = values(port, f'ripplekg_coverage_{field}{{window="all"}}')
        assert shown == pytest.approx([report["coverage"][field]], abs=1e-12), field
    for grouping in ("hop", "op", "frequency"):
        for name, group in report["recall_by"][grouping].items():
            shown = values(port, f'ripplekg_coverage_recall_by_{grouping}{{{grouping}="{name}"}}')
            assert shown == pytest.approx([group["recall"]], abs=1e-12), name
    for field in ("coverage", "mean_size"):
        shown = values(port, f"ripplekg_forecast_{field}")
        assert shown == pytest.approx([report["forecast"][field]], abs=1e-12), field
    assert values(port, "ripplekg_truncated_update_sets_total") == [report["truncated_sets"]]


def test_every_dashboard_query_returns_numbers(scraped):
    queries = [one["expr"] for panel in DASHBOARD["panels"] for one in panel.get("targets", ())]
    assert len(queries) > 40
    for query in queries:
        filled = query.replace("$job", "ripplekg").replace("$__rate_interval", "5m")
        found = values(scraped.port, filled)
        assert found and all(map(math.isfinite, found)), query
    [metric] = re.findall(r"label_values\((\w+), job\)", json.dumps(DASHBOARD))
    assert ask(scraped.port, "label/job/values", **{"match[]": metric}) == ["ripplekg"]


def test_every_alert_finds_its_series_and_only_that_on_cut_sets_stirs(scraped):
    for alert in ALERTS:
        # With `bool` a comparison keeps its series, so an empty result means that none matched.
        always = re.sub(r" (==|>=|>|<) ", r" \1 bool ", alert["expr"]).replace(" unless ", " and ")
        assert values(scraped.port, always), alert["alert"]
    stirring = {alert["alert"] for alert in ALERTS if values(scraped.port, alert["expr"])}
    assert stirring == {"RippleKGSetsTruncated"}


def test_the_manual_explains_every_metric_and_alert(scraped):
    names = ask(scraped.port, "label/__name__/values", **{"match[]": '{__name__=~"ripplekg_.*"}'})
    names = {re.sub(r"^ripplekg_|_(bucket|sum|count|created)$", "", name) for name in names}
    names |= {alert["alert"].removeprefix("RippleKG") for alert in ALERTS}
    assert {name for name in names if not re.search(rf"`{name}(_total)?[`{{]", MANUAL)} == set()


@pytest.mark.slow
def test_promtool_passes_a_case_for_every_alert():
    cases = RULES.with_name("alerts_test.yml")
    tested = re.findall(r"alertname: (\w+)", cases.read_text())
    assert list(dict.fromkeys(tested)) == [alert["alert"] for alert in ALERTS]
    for arguments in (
        ("test", "rules", cases),
        ("check", "config", RULES.with_name("prometheus.yml")),
    ):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
