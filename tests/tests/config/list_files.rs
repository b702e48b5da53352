//! Block lists in the forms in which they are published and saved.

use std::fs;

use throttle::policy::{Error, Policy};

fn read(list: impl AsRef<[u8]>) -> Result<Vec<String>, Error> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("list.txt"), list).unwrap();
    fs::write(dir.path().join("c.toml"), "block_files = ['list.txt']").unwrap();
    let policy = Policy::read(&dir.path().join("c.toml"))?;
    Ok(policy
        .lists
        .files
        .block
        .iter()
        .map(ToString::to_string)
        .collect())
}

#[test]
fn every_usual_form_gives_the_same_prefixes() {
    for list in [
        &b"192.0.2.0/24\n2001:db8::1\n"[..],
        b"\xef\xbb\xbf192.0.2.0/24\r\n\r\n  2001:DB8::1",
        b"192.0.2.0/24\r2001:db8::1\r",
        b"; caf\xe9\n192.0.2.0/24 ; SBL1\n// note\n2001:db8::1 # seen twice\n2001:db8::1\n",
        b"\"192.0.2.0/24\",\"scanner\",12\n,,\n2001:db8::1;botnet\n",
        b"192.0.2.0-192.0.2.255\n2001:db8::1\t7\n",
        b"192.0.2.0 - 192.0.2.255\n[2001:db8::1]\n",
    ] {
        assert_eq!(
            read(list).unwrap(),
            ["192.0.2.0/24", "2001:db8::1/128"],
            "{}",
            list.escape_ascii()
        );
    }
}

#[test]
fn a_line_that_could_be_misread_is_refused_with_its_place() {
    for (list, cause) in [
        ("address,reason\n192.0.2.1,spam", "list.txt:1:1: `address`"),
        ("192.0.2.1\r\n  192.0.2.300", "list.txt:2:3: `192.0.2.300`"),
        ("192.000.002.010", "is not a prefix"),
        ("192.0.2.0 255.255.255.0", "one entry on each line"),
        ("192.0.2.0 /24", "one entry on each line"),
        ("192.0.2.1,192.0.2.9", "one entry on each line"),
        ("192.0.2.9-192.0.2.1", "lower address first"),
    ] {
        let error = read(list).unwrap_err().to_string();
        assert!(
            error.contains("c.toml:1:16: ") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn an_empty_list_is_a_warning() {
    let list = tempfile::NamedTempFile::new().unwrap();
    let output = crate::check(format!("block_files = ['{}']", list.path().display()));
    assert!(output.status.success());
    assert!(throttle_tests::stderr(&output).contains("is empty"));
}
