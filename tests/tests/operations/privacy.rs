//! What clients write, and tenants' keys, stay out of all that the daemon shows and stores.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use throttle::demo::Stream;
use throttle_tests::{SERVER4, Testbed, client4, wait_for, wait_until};

use crate::support::{API, PORT, api_service, assert_says, load, roomy_server, scrape, status};

fn ask(bed: &Testbed, path: &str, times: usize) {
    for _ in 0..times {
        let mut stream = (bed.client).enter(|| TcpStream::connect((SERVER4, PORT)).unwrap());
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
        stream.shutdown(Shutdown::Both).ok();
    }
}

#[test]
fn no_secret_is_shown_or_stored_however_often_it_is_sent_and_routes_still_are() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _server = roomy_server(&bed, 50);
    let hooked = host.dir().join("hooked");
    host.configure(&format!(
        "{API}limit = 2\ntenant_header = 'X-Key'\n[[tenant]]\nname = 'gold'\nkeys = ['hunter2']
         [metrics]\n[[hook]]\ncommand = ['sh', '-c', '(cat; env) >> {}']
         [[hook]]\nurl = 'http://127.0.0.1:9464/opensesame'",
        hooked.display()
    ));
    let mut run = host.run_command();
    let daemon = host.start_command(run.args(["--trace", "198.19.1.1"]).env("RUST_LOG", "trace"));
    // The method and path, how many clients ask, and what is shown.
    let requests = [
        ("GET /poll/xkqzvbnw?token=swordfish", 1, "GET /poll/*"),
        ("GET /chat/alice/messages", 1, "GET /chat/*/messages"),
        ("GET /users/roberta", 50, "GET /users/*"),
        ("POST /hooks/TkPzQmWxRv", 50, "POST /hooks/*"),
        ("GET /api/penguins", 50, "GET /api/penguins"),
        (
            "POST /zoo.Keeper/FeedOtters",
            1,
            "POST /zoo.Keeper/FeedOtters",
        ),
    ];
    let _loads = requests
        .into_iter()
        .zip(1..)
        .map(|((line, clients, _), seed)| {
            let (method, path) = line.split_once(' ').unwrap();
            let stream = Stream::new(30.0, 0.0..600.0)
                .sources((1..=clients).map(|it| client4(it, 1)))
                .request(method, path)
                .header("X-Key", "hunter2");
            let mut load = load(stream);
            load.seed = seed;
            load.start(&bed.client).unwrap()
        })
        .collect::<Vec<_>>();

    let names = requests.map(|(.., name)| name);
    let incident = wait_for("every class to be on record", || {
        let stored = fs::read_to_string(host.state_dir().join("incidents/1.json")).ok()?;
        let metrics = scrape(host)?;
        let has_series = |name: &&str| metrics.contains(&format!("class=\"{name}\""));
        (names.iter().all(has_series) && stored.contains("/chat/*/") && hooked.exists())
            .then_some(stored)
    });
    assert_says(&host.throttle(&["status", "--json"]), &names);
    let page = host.dir().join("incident.html");
    host.throttle(&["incidents", "1", "--html", page.to_str().unwrap()]);
    let mut everything = vec![incident, scrape(host).unwrap(), daemon.log()];
    for command in [
        "status --json",
        "events",
        "sources",
        "explain 198.19.1.1",
        "usage",
    ] {
        everything.push(host.throttle(&command.split(' ').collect::<Vec<_>>()));
    }
    let files = [host.state_dir(), host.run_dir()].map(|it| fs::read_dir(it).unwrap());
    let files = files.into_iter().flatten().map(|it| it.unwrap().path());
    let contents = files
        .chain([page, hooked])
        .filter_map(|it| fs::read(it).ok());
    everything.extend(contents.map(|it| String::from_utf8_lossy(&it).into_owned()));
    for secret in [
        "xkqzvbnw",
        "swordfish",
        "alice",
        "roberta",
        "TkPzQmWxRv",
        "hunter2",
        "opensesame",
    ] {
        let mut lines = everything.iter().flat_map(|it| it.lines());
        assert_eq!(lines.find(|it| it.contains(secret)), None);
    }
}

#[test]
fn rare_paths_are_counted_as_other_and_take_no_series_from_a_busy_one() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _server = roomy_server(&bed, 0);
    let _daemon = bed.start(&format!("{API}[metrics]"));
    let classes_once_all_is_counted = || {
        wait_for("the classes to add up", || {
            let classes = status(host).admission.pools[0].classes.clone();
            let counted: u64 = classes.iter().map(|it| it.admitted).sum();
            let names = classes.iter().map(|it| it.name.to_string());
            (counted == api_service(host).admitted).then(|| names.collect::<Vec<_>>())
        })
    };
    for letter in 'a'..='z' {
        ask(&bed, &format!("/admin/{letter}.php"), 1);
    }
    ask(&bed, "/checkout", 10);
    assert_eq!(classes_once_all_is_counted(), ["other"]);
    scrape(host).unwrap();

    ask(&bed, "/checkout", 100);
    assert_eq!(classes_once_all_is_counted(), ["GET /checkout", "other"]);
    wait_until("its series", || {
        scrape(host).unwrap().contains("class=\"GET /checkout\"")
    });
}
