//! The file of `busy_page`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use throttle::policy::{Flags, FleetLayer, Layers, Policy};
use throttle_common::admission::layout::rules::MAX_HTML_BYTES;
use throttle_tests::succeed;

use crate::{check_file, complaint};

/// A folder with a config that names a page, and the paths of those two.
fn folder() -> (TempDir, PathBuf, PathBuf) {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let (config, page) = (dir.path().join("c.toml"), dir.path().join("busy.html"));
    fs::write(&config, "interfaces = 'e0'\nbusy_page = 'busy.html'").unwrap();
    (dir, config, page)
}

#[test]
fn a_bad_page_is_refused_with_its_place_and_cause() {
    let (_dir, config, page) = folder();
    let assert_refused = |cause: &str| {
        let said = complaint(&check_file(&config));
        let expected = format!("busy_page: {}: {cause}", page.display());
        assert!(
            said.contains("c.toml:2:") && said.contains(&expected),
            "{said}"
        );
        said
    };
    assert!(assert_refused("cannot read it: No such file").contains("the systemd unit hides /tmp"));
    for (contents, cause) in [
        (
            &[b'x'; 851][..],
            "it is too large, at 851 bytes; the most is 850",
        ),
        (&vec![b'x'; 1 << 20], "it is too large, at 1048576 bytes"),
        (b"<p>gr\xf6\xdfer", "this is not UTF-8"),
        (b"\xff\xfe<\0p\0>\0", "this is not UTF-8"),
        (b"\xef\xbb\xbf\r\n", "it is empty"),
    ] {
        fs::write(&page, contents).unwrap();
        assert_refused(cause);
    }
    fs::remove_file(&page).unwrap();
    succeed(Command::new("mkfifo").arg(&page));
    assert_refused("it is not a regular file");
}

#[test]
fn a_byte_order_mark_and_crlf_change_neither_the_page_nor_its_size() {
    let (_dir, config, page) = folder();
    let html = "für\n".repeat(MAX_HTML_BYTES / 5);
    let crlf = html.replace('\n', "\r\n");
    for saved in [&html, &crlf, &format!("\u{feff}{crlf}")] {
        fs::write(&page, saved).unwrap();
        assert_eq!(Policy::read(&config).unwrap().busy_page.unwrap(), html);
    }
}

#[test]
fn a_hosts_page_outlasts_a_pushed_policy_which_reads_no_file() {
    let (_dir, config, page) = folder();
    fs::write(&page, "<p>Back soon").unwrap();
    let layers = Layers::load(Some(&config), &Flags::default()).unwrap();
    fs::remove_file(&page).unwrap();
    let pushed = FleetLayer {
        config: "[[service]]\nport = 80".into(),
        ..FleetLayer::default()
    };
    let policy = layers.with_fleet(Some(&pushed)).unwrap().sound_policy();
    assert_eq!(policy.unwrap().busy_page.unwrap(), "<p>Back soon");
}
