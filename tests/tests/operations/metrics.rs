//! The Prometheus endpoint, and the dashboard and alerts that read it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use throttle::demo::{Load, Server, ServerSpec, ServiceTime, Stream};
use throttle_tests::{
    CLIENT4, Host, SERVER4, Testbed, repository, require, succeed, wait_for, wait_until,
};

use crate::support::{API, METRICS_ADDRESS, assert_fails_with, burst, roomy_server, scrape};

const TENANT: &str = r#"[[tenant]]
name = 'a "quoted" \ 東京'
sources = ["198.18.0.0/24"]
"#;

fn promtool() -> Command {
    Command::new(require("promtool", "prometheus"))
}

fn names_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names = words.filter(|word| word.starts_with("throttle_"));
    names.map(str::to_owned).collect()
}

fn file(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
fn metrics_pass_promtool_and_have_every_name_that_is_used_or_documented() {
    let bed = Testbed::new();
    let _server = roomy_server(&bed, 200);
    // Workers are counted only where requests queue for them.
    let small = ServerSpec::new(8081, 4, ServiceTime::millis(10));
    let _small = Server::start(&bed.server, small).unwrap();
    let _daemon = bed.start(&format!(
        "{API}limit = 2\nqueue = {{ length = 1 }}\n{TENANT}
         [[service]]\nname = 'dns'\nport = 53\nprotocol = 'udp'\nlimit = 100
         [[service]]\nname = 'small'\nport = 8081
         [metrics]\n[fleet]\netcd = ['http://127.0.0.1:2379']"
    ));
    let mut served = BTreeSet::new();
    let documented = names_in(&file("docs/metrics.md"));
    // Some gauges have a value only while the pool sheds; this one needs a contact with etcd.
    served.insert("throttle_fleet_stale_seconds".to_owned());
    // A server in the test's own cgroup has no CPU time.
    served.extend(["pool", "class"].map(|it| format!("throttle_{it}_cpu_time_seconds")));
    let text = wait_for("every documented metric to have a value", || {
        burst(&bed, CLIENT4);
        let text = scrape(&bed.server).unwrap();
        served.extend(names_in(&text));
        Load::new((SERVER4, 8081), [Stream::new(300.0, 0.0..0.5)])
            .run(&bed.client)
            .unwrap();
        served.is_superset(&documented).then_some(text)
    });
    assert_eq!(served, documented);
    for path in ["monitoring/dashboard.json", "monitoring/alerts.yml"] {
        let used = names_in(&file(path));
        assert!(used.len() > 5 && used.is_subset(&served), "{path}");
    }
    assert!(
        text.contains(r#"{tenant="a \"quoted\" \\ 東京"}"#),
        "{text}"
    );
    let scraped = File::open(bed.server.write("scraped", text)).unwrap();
    succeed(promtool().args(["check", "metrics"]).stdin(scraped));
}

#[test]
fn the_port_opens_and_closes_with_the_config_and_a_taken_one_changes_nothing() {
    let bed = Testbed::new();
    let (host, _daemon) = (&bed.server, bed.start(API));
    assert_eq!(scrape(host), None);

    let taken = host.enter(|| TcpListener::bind(METRICS_ADDRESS).unwrap());
    host.configure("[metrics]");
    assert_fails_with(&host.try_throttle(&["reload"]), "cannot serve metrics");
    assert_eq!(host.status()["admission"]["services"][0]["name"], "api");

    drop(taken);
    for command in ["reload", "reload", "restart"] {
        host.throttle(&[command]);
        assert!(scrape(host).unwrap().contains("throttle_dry_run 0"));
    }
    host.configure(API);
    host.throttle(&["reload"]);
    wait_until("the port to close", || scrape(host).is_none());
}

#[test]
fn tenants_add_a_bounded_number_of_series_and_the_busiest_have_them() {
    let bed = Testbed::new();
    let tenant = |n| format!("[[tenant]]\nname = 't{n}'\nsources = ['10.0.{n}.0/24']\n");
    let tenants: String = (0..250).map(tenant).collect();
    let _daemon = bed.start(&format!("{API}{tenants}{TENANT}[metrics]"));
    let text = scrape(&bed.server).unwrap();
    assert_eq!(text.matches("throttle_tenant_in_flight{").count(), 200);
    assert!(text.contains("throttle_tenants_omitted 51") && !text.contains("東京"));

    let _server = roomy_server(&bed, 1);
    burst(&bed, CLIENT4);
    let text = wait_for("the last tenant's series", || {
        scrape(&bed.server).filter(|it| it.contains("東京"))
    });
    assert_eq!(text.matches("throttle_tenant_in_flight{").count(), 200);
}

#[test]
fn the_alerts_fire_as_meant_and_the_dashboards_queries_parse() {
    let monitoring = repository().join("monitoring");
    let test = ["test", "rules", "alerts.test.yml"];
    succeed(promtool().current_dir(monitoring).args(test));

    let dashboard: Value = serde_json::from_str(&file("monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|it| it["targets"].as_array()).flatten();
    let rules: Vec<_> = (targets.enumerate())
        .map(|(index, target)| {
            let query = target["expr"].as_str().unwrap();
            json!({"record": format!("q{index}"), "expr": query.replace("$__rate_interval", "1m")})
        })
        .collect();
    assert!(rules.len() > 10);
    // JSON is YAML.
    let group = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    let host = Host::new();
    let path = host.write("queries.yml", group.to_string());
    succeed(promtool().args(["check", "rules"]).arg(path));
}

#[test]
fn each_alert_links_to_its_entry_in_the_runbook() {
    let (alerts, runbook) = (file("monitoring/alerts.yml"), file("docs/runbook.md"));
    for rule in alerts.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(
            rule.contains(&format!("runbook.md#{}\"", name.to_lowercase())),
            "{name}"
        );
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name}");
    }
}
