//! The shipped configs, and other ways to write the same thing.

use std::fs;

use throttle::policy::Policy;
use throttle_tests::{repository, stderr, stdout};

use crate::{check, check_file};

fn examples() -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(repository().join("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let configs: Vec<_> = files
        .filter(|file| file.extension().is_some_and(|it| it == "toml"))
        .collect();
    assert!(configs.len() >= 3);
    configs
}

#[test]
fn every_shipped_config_is_valid_with_no_warning() {
    for file in examples()
        .into_iter()
        .chain([repository().join("packaging/throttle.toml")])
    {
        let output = check_file(&file);
        assert_eq!(
            (output.status.code(), &*stderr(&output)),
            (Some(0), ""),
            "{}",
            file.display()
        );
    }
}

#[test]
fn the_packages_config_is_valid_with_every_suggestion_taken() {
    let shipped = fs::read_to_string(repository().join("packaging/throttle.toml")).unwrap();
    let lines = shipped.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '))
            .unwrap_or(line)
    });
    let output = check(lines.collect::<Vec<_>>().join("\n"));
    assert!(
        stdout(&output).contains("1 service, 1 tenant"),
        "{}",
        stderr(&output)
    );
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for file in examples() {
        let (text, copy) = (
            fs::read_to_string(&file).unwrap(),
            dir.path().join("copy.toml"),
        );
        for saved in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            format!("\n\n{}", text.replace('\n', " \t\n\t").trim_end()),
            text.replace('"', "'").replace(" = ", "="),
        ] {
            fs::write(&copy, &saved).unwrap();
            assert_eq!(Policy::read(&copy), Policy::read(&file), "{saved}");
        }
    }
}

#[test]
fn a_value_means_the_same_however_it_is_typed() {
    let table = [
        (
            "[[service]]\nport = 80\nprotocol = @",
            &["'http'", "'HTTP'", "' Http '"][..],
        ),
        (
            "[[service]]\nport = @",
            &["8080", "'8080'", "8_080", "0x1f90"],
        ),
        (
            "[[service]]\nport = 80\nlimit = @",
            &["1000", "'1k'", "1e3", "1000.0"],
        ),
        (
            "[[service]]\nport = 80\nsoft_limit = @",
            &["'50%'", "'50 %'", "0.5"],
        ),
        (
            "[[service]]\nport = 80\npatience = @",
            &["'2500ms'", "'2.5s'"],
        ),
        (
            "[[service]]\nport = 80\nlatency_target = @",
            &["'1500ms'", "'1.5s'", "'1s 500ms'", "'1.5 S'"],
        ),
        (
            "[per_source]\npackets = @",
            &[
                "'10000/s'",
                "'10k/s'",
                "'10 K / sec'",
                "{ rate = '600k/min', burst = '10k' }",
                "'10kpps'",
                "{ rate = '10k per second' }",
            ],
        ),
        (
            "[per_source]\nbytes = @",
            &[
                "'10000000/s'",
                "'10 MB/s'",
                "'80Mbit/s'",
                "'80 Mbps'",
                "'0.01GB/s'",
            ],
        ),
        (
            "block = @",
            &[
                "['192.0.2.1/32']",
                "['192.0.2.1']",
                "'192.0.2.1'",
                "['::ffff:192.0.2.1']",
            ],
        ),
        (
            "block = [@]",
            &[
                "'192.0.2.0/24'",
                "'192.0.2.77/24'",
                "'192.0.2.0/255.255.255.0'",
            ],
        ),
        (
            "block = [@]",
            &["'2001:db8::1/128'", "'2001:DB8:0::1'", "'[2001:db8::1]'"],
        ),
        (
            "[[service]]\nport = 80\nroute = { path = '/a' }\nprotocol = @",
            &["'http2'", "'grpc'", "'gRPC'"],
        ),
        ("dry_run = @", &["true", "'True'", "'yes'"]),
    ];
    for (template, spellings) in table {
        let plain = Policy::parse(&template.replace('@', spellings[0])).unwrap();
        for spelling in &spellings[1..] {
            assert_eq!(
                Policy::parse(&template.replace('@', spelling)).as_ref(),
                Ok(&plain),
                "{spelling}"
            );
        }
    }
}

#[test]
fn names_may_be_in_any_script() {
    let policy = Policy::parse("[[service]]\nname = '東京'\nport = 80\nroute = { path = '/café' }\n[[tenant]]\nname = 'Müller & Söhne'").unwrap();
    assert_eq!(
        (&*policy.services[0].name, &*policy.tenants[0].name),
        ("東京", "Müller & Söhne")
    );
    assert_eq!(policy.services[0].routes[0].path, "/caf%C3%A9");
}

#[test]
fn the_reference_names_every_key() {
    let reference = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    for table in [
        "",
        "[per_source]",
        "[per_network]",
        "[aggregate]",
        "[[port_rule]]\nprotocol = 'udp'\nport = 1",
        "[[override]]\nsources = []",
        "[[pool]]\nname = 'p'",
        "[[service]]\nport = 1",
        "[[service]]\nport = 1\n[service.probe]",
        "[[service]]\nport = 1\n[service.queue]",
        "[[service]]\nport = 1\n[[service.route]]",
        "[[tenant]]\nname = 't'",
        "[[tenant]]\nname = 't'\n[tenant.totals]",
        "[[level]]\nname = 'l'",
        "[[hook]]",
        "[metrics]",
        "[fleet]\netcd = 'e:1'",
    ] {
        // A key that resembles none gets a list of them all.
        let error = Policy::parse(&format!("{table}\nzzzz = 1"))
            .unwrap_err()
            .to_string();
        let (_, keys) = error.split_once("use one of: ").expect(&error);
        for key in keys.split(", ") {
            let forms = [format!("`{key}`"), format!("[{key}]"), format!(".{key}]")];
            assert!(
                forms.iter().any(|form| reference.contains(form)),
                "{key} of {table}"
            );
        }
    }
}
