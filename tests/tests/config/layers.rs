//! The fleet, the file, flags and run-time changes: later wins, key by key.

use std::fs;
use std::time::{Duration, SystemTime};

use throttle::policy::{
    Change, Discovered, Flags, FleetLayer, Layers, Limit, Policy, Priority, Protocol, Verdict,
};

fn layers(fleet: &FleetLayer, file: &str, flags: &Flags) -> Layers {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("c.toml"), file).unwrap();
    Layers::load(Some(&dir.path().join("c.toml")), flags)
        .unwrap()
        .with_fleet(Some(fleet))
        .unwrap()
}

fn set(key: &str, value: &str) -> Change {
    Change::Set {
        key: key.into(),
        value: value.into(),
    }
}

#[test]
fn each_layer_overrides_only_the_keys_that_it_names() {
    let fleet = FleetLayer {
        config: "[per_source]\npackets = '1/s'\nbytes = '1/s'\n[[service]]\nname = 'api'\nport = 80\nlimit = 1\npriority = 'high'".into(),
        ..FleetLayer::default()
    };
    let file = "[per_source]\nbytes = 'none'\n[[service]]\nname = 'api'\nport = 80\nlimit = 2";
    let layers = layers(
        &fleet,
        file,
        &Flags {
            protect: vec!["80/tls".into()],
            ..Flags::default()
        },
    );
    for (changes, limit) in [(vec![], 2), (vec![set("service.api.limit", "3")], 3)] {
        let policy = layers.policy(&changes, SystemTime::now()).unwrap();
        let [service] = &policy.services[..] else {
            panic!("{policy:?}")
        };
        assert_eq!(
            (service.priority, service.protocol),
            (Priority::High, Protocol::Tls)
        );
        assert_eq!(policy.pool_of(service).limit, Limit::Fixed(limit));
        assert!(policy.per_source.packets.is_some() && policy.per_source.bytes.is_none());
    }
}

#[test]
fn set_means_what_the_same_key_means_in_a_file() {
    let config = |top: &str, service: &str, route: &str| {
        format!(
            "{top}\n[[service]]\nname = 'api'\nport = 80\n{service}\n[[service.route]]\npath = '/a'\n{route}"
        )
    };
    let plain = layers(
        &FleetLayer::default(),
        &config("", "", ""),
        &Flags::default(),
    );
    for (table, key, value) in [
        ("", "gate", "tc"),
        ("", "forwarded_header", "Forwarded"),
        ("", "passthrough_proxies", "192.0.2.0/28"),
        ("", "allow_wins", "true"),
        ("service.api.", "protocol", "auto"),
        ("service.api.", "strict", "true"),
        ("service.api.", "cors", "false"),
        ("service.api.", "reset_syns", "false"),
        ("service.api.route./a.", "strict", "false"),
        ("service.api.route./a.", "match", "prefix"),
    ] {
        let line = format!("{key} = '{value}'");
        let [top, service, route] = ["", "service.api.", "service.api.route./a."]
            .map(|it| if it == table { &*line } else { "" });
        let changed = plain.policy(&[set(&format!("{table}{key}"), value)], SystemTime::now());
        assert_eq!(
            changed,
            Policy::parse(&config(top, service, route)),
            "{key}"
        );
        assert_ne!(
            changed.unwrap(),
            Policy::parse(&config("", "", "")).unwrap(),
            "{key}"
        );
    }
}

#[test]
fn what_is_discovered_yields_to_the_config_and_takes_run_time_changes() {
    let found = |keys: String| {
        let mut alone = Policy::parse(&format!("service = {{ {keys} }}")).unwrap();
        (alone.services.remove(0), alone.pools.remove(0))
    };
    let clashes = [
        "port = 80",
        "port = 22",
        "port = 81, name = 'api'",
        "port = 82, name = 'db'",
    ];
    let crowd = [1000]
        .into_iter()
        .chain(1000..1300)
        .map(|port| format!("port = {port}"));
    let discovered = Discovered {
        services: (clashes
            .map(str::to_owned)
            .into_iter()
            .chain(crowd)
            .map(found))
        .collect(),
        passthrough_proxies: ["10.0.0.1/32", "10.1.0.1/32"]
            .map(|it| it.parse().unwrap())
            .into(),
        ..Discovered::default()
    };
    let file = "proxies = '10.0.0.0/24'\npool = { name = 'db' }\nservice = { name = 'api', port = 80, address = '::2' }";
    let layers = layers(&FleetLayer::default(), file, &Flags::default());
    let layers = layers
        .with_discovered(discovered)
        .unwrap()
        .with_fleet(None)
        .unwrap();
    let changes = [set("service.http-1000.priority", "low")];
    let policy = layers.policy(&changes, SystemTime::now()).unwrap();

    let ports: Vec<_> = policy.services.iter().map(|it| it.port).collect();
    assert_eq!(
        ports,
        [80].into_iter().chain(1000..1255).collect::<Vec<_>>()
    );
    assert_eq!(policy.services[1].priority, Priority::Low);
    assert_eq!(policy.passthrough_proxies, ["10.1.0.1/32".parse().unwrap()]);
    assert!(
        policy
            .warnings()
            .concat()
            .contains("45 of the services found")
    );
}

#[test]
fn a_higher_layer_that_mends_a_key_ends_its_warning() {
    let file = "proxies = '192.0.2.7/2'";
    let layers = layers(&FleetLayer::default(), file, &Flags::default());
    let warnings = |changes: &[Change]| {
        layers
            .policy(changes, SystemTime::now())
            .unwrap()
            .warnings()
    };
    assert_eq!(warnings(&[]).len(), 1);
    assert_eq!(warnings(&[set("proxies", "192.0.2.7/24")]), [""; 0]);
}

#[test]
fn a_hosts_own_word_on_a_prefix_beats_the_fleets_and_timed_blocks_lapse() {
    let (now, minute) = (SystemTime::now(), Duration::from_mins(1));
    let prefixes =
        ["192.0.2.1/32", "192.0.2.2/32", "192.0.2.3/32"].map(|text| text.parse().unwrap());
    let blocks = prefixes.map(|prefix| Change::Block {
        prefix,
        expires: Some(now + minute),
    });
    let fleet = FleetLayer {
        blocks: blocks.into(),
        ..FleetLayer::default()
    };
    let layers = layers(&fleet, "allow = ['192.0.2.1']", &Flags::default());
    let verdicts = |time| {
        let lists = layers
            .policy(
                &[Change::Unblock {
                    prefix: prefixes[1],
                }],
                time,
            )
            .unwrap()
            .lists;
        prefixes.map(|prefix| lists.lookup(prefix).map(|(_, listing)| listing.verdict))
    };
    assert_eq!(
        verdicts(now),
        [Some(Verdict::Allow), None, Some(Verdict::Block)]
    );
    assert_eq!(verdicts(now + minute), [Some(Verdict::Allow), None, None]);
}

#[test]
fn only_a_hosts_file_may_reach_outside_the_limiter() {
    for (key, value) in [
        ("interfaces", "['eth0']"),
        ("group", "'users'"),
        ("block_files", "['list.txt']"),
        ("allow_files", "['list.txt']"),
        ("busy_page", "'busy.html'"),
        ("hook", "[{ command = ['true'] }]"),
        ("metrics", "{ listen = ':9464' }"),
        ("fleet", "{ etcd = 'e:2379' }"),
    ] {
        let pushed = Policy::parse_for_fleet("p", &format!("{key} = {value}")).unwrap_err();
        assert!(
            pushed.to_string().contains("each host's own file"),
            "{pushed}"
        );
        let changed = Layers::default()
            .policy(&[set(key, value)], SystemTime::now())
            .unwrap_err();
        assert!(
            changed.to_string().contains("only the config file"),
            "{changed}"
        );
    }
}
