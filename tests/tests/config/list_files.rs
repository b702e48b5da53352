//! Block lists in the forms in which they are published and saved.

use std::fs;

use throttle::policy::{Error, Policy};

fn policy(list: impl AsRef<[u8]>) -> Result<Policy, Error> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("list.txt"), list).unwrap();
    fs::write(dir.path().join("c.toml"), "block_files = ['list.txt']").unwrap();
    Policy::read(&dir.path().join("c.toml"))
}

/// The prefixes with a space between them, or the error.
fn read(list: impl AsRef<[u8]>) -> String {
    match policy(list) {
        Ok(policy) => {
            let prefixes = policy.lists.files.block.iter().map(ToString::to_string);
            prefixes.collect::<Vec<_>>().join(" ")
        }
        Err(error) => error.to_string(),
    }
}

/// As it is, and as Windows, an old Mac and a hurried editor would save it.
fn saved(list: &str) -> [String; 4] {
    [
        list.to_owned(),
        format!("\u{feff}{}\r\n", list.replace('\n', "\r\n")),
        list.replace('\n', "\r"),
        format!("{} \n\n", list.replace('\n', " \n")),
    ]
}

#[test]
fn every_usual_form_gives_the_same_prefixes() {
    let wanted = "192.0.2.0/24 2001:db8::1/128";
    assert_eq!(read(b"; caf\xe9\n192.0.2.0/24\n2001:db8::1"), wanted);
    for list in [
        "192.0.2.0/24\n\n  2001:DB8::1",
        "192.0.2.0/24 ; SBL1\n// note\n2001:db8::1 # seen twice\n2001:db8::1",
        "\"192.0.2.0/24\",\"scanner\",12\n,,\n2001:db8::1;botnet",
        "192.0.2.0-192.0.2.255\n2001:db8::1\t7",
        "192.0.2.0 - 192.0.2.255\n[2001:db8::1]",
        "create a hash:net family inet hashsize 1024 maxelem 65536\nadd a 192.0.2.0/24 timeout 0 comment \"a nomatch b\"\n\
         create b hash:ip family inet6\nadd b 2001:db8::1 packets 3 bytes 180",
        "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\",\"rir\":\"arin\"}\n{\"ip\": \"2001:db8::1\", \"last_seen\": 1}\n\
         {\"type\":\"metadata\",\"timestamp\":1,\"records\":2}",
        "#    Start\tEnd\tNetblock\n192.0.2.0\t192.0.2.255\t24\t331\tNET, Inc.\tUS\tabuse@example.com\n2001:db8::1",
        "# a feed\nStart\tEnd\tNetblock\tAttacks\tName\n192.000.002.000\t192.000.002.255\t24\t9\t-\n2001:db8::1\t2001:db8::1",
        "address,reason\n192.0.2.0/24,spam\n\n,\n# aside\n2001:db8::1,\"a, \"\"b\"\"\nc\"",
        "Blocked by us\nsep=;\n\"First seen\";\"DstIP\";\"Port\"\n2026-01-02 03:04:05;192.0.2.0/24;443\n; aside\n2026-01-02; 2001:db8::1 ;80",
        "# Firstseen,DstIP,DstPort\n2026-01-02,192.0.2.0/24,443\n2026-01-02,2001:db8::1,80",
        "ip_start|ip_end|country\n192.0.2.0|192.0.2.255|NL\n2001:db8::1|2001:db8::1|NL",
        "network,netmask\n192.0.2.0,255.255.255.0\n2001:db8::1,",
        "IP,CIDR,ban length\n192.0.2.0,24,7\n2001:db8::1,128,7",
        "reporter_ip,ip\n198.51.100.1,192.0.2.0/24\n198.51.100.1,2001:db8::1",
        "{\"prefix\":\"192.0.2.0/24\"}\n{\"cidr\":\"2001:db8::1/128\"}",
        "start,end\n2001:db8::1,\n192.0.2.0,192.0.2.255",
        "ip,prefix\n2001:db8::1,\n192.0.2.0,24",
        "IP,Netzmaske\n2001:db8::1,\n192.0.2.0,255.255.255.0",
        "ip,size\n192.0.2.0,/24\n2001:db8::1,/128",
        "IP address\n192.0.2.0/24\n2001:db8::1",
    ] {
        for list in saved(list) {
            assert_eq!(read(&list), wanted, "{list:?}");
        }
    }
}

#[test]
fn a_range_is_read_whole_whatever_stands_between_its_ends() {
    let dashes = "- ‐ ‑ ‒ – — ― − ﹣ － ︱ 〰 ⸗ ➖ ~ 〜 ～ -- -> → …".split(' ');
    let spaced =
        |mark| ["@", " @ ", " @", "@ ", "\u{a0}@\u{a0}", "\t@\t"].map(|it| it.replace('@', mark));
    for mark in dashes
        .flat_map(spaced)
        .chain([" to ", " THROUGH ", " .. "].map(str::to_owned))
    {
        let list = format!("192.0.2.0{mark}192.0.2.255 scanners\n2001:db8::{mark}2001:db8::ff");
        assert_eq!(read(&list), "192.0.2.0/24 2001:db8::/120", "{list}");
    }
}

#[test]
fn text_that_cannot_continue_an_entry_is_ignored() {
    for remark in [
        " scanner",
        " - scanner",
        " – seen 2026-01-02 12:30:45",
        " - 2026-01-02",
        " - - [02/Jan/2026:12:30:45 +0000] \"GET / HTTP/1.1\" 200 1 \"-\" \"Chrome/120.0.0.0\"",
        " to be removed",
        " std::thread",
        "\t7",
        ",-,7",
        ",/wp-login.php",
        ",spam,198.51.100.1",
        " // with 198.51.100.1",
        " # - 198.51.100.1",
        " 24\n192.0.2.7 3",
    ] {
        let read = read(format!("192.0.2.0{remark}\n192.0.2.7"));
        assert_eq!(read, "192.0.2.0/32 192.0.2.7/32", "{remark}");
    }
}

#[test]
fn a_line_is_never_read_by_half() {
    for line in [
        "192.0.2.0 255.255.255.0",
        "192.0.2.0 0.0.0.255",
        "192.0.2.0 netmask 255.255.255.0",
        "192.0.2.0,subnet mask: 255.255.255.0",
        "192.0.2.0 mask 24",
        "192.0.2.0 0xffffff00",
        "192.0.2.0 255.255.0",
        "192.0.2.0 (/24)",
        "192.0.2.0 /24",
        "192.0.2.0 / 24",
        "192.0.2.0 ／24",
        "192.0.2.0 24",
        "192.0.2.0,24,spam",
        "2001:db8:: 32",
        "192.0.2.1,192.0.2.9",
        "192.0.2.1 and 192.0.2.9",
        "192.0.2.1 up to 192.0.2.9",
        "192.0.2.1 (192.0.2.9)",
        "192.0.2.1,192.0.2.6-192.0.2.9",
        "192.0.2.1 - 192.0.2.5 - 192.0.2.9",
        "192.0.2.1-9",
        "192.0.2.1 – 9",
        "192.0.2.1 - 2.9",
        "192.0.2.1 –",
        "192.0.2.1 – 192.0.2.x",
        "192.0.2.1 - 192.0.2.*",
        "192.0.2.1 - 192.0.2.25S",
        "192.0.2.1 - (9)",
        "192.0.2.0 - /24",
        "192.0.2.1 〜 １９２．０．２．９",
        "2001:db8::1 - 2001:db8::fg",
        "192.0.2.1 - 192.0.2.256",
        "192.0.2.0/24 - 192.0.3.0/24",
        "192.0.2.0/24 – 192.0.3.255",
        "2001:db8::1 - ff",
        "192.0.2.9-192.0.2.1",
        "192.0.2.0\t192.0.2.255\t25",
        "192.000.002.010",
        "add a 192.0.2.1,tcp:80",
        "add a 192.0.2.1 nomatch",
        "create a hash:ip family inet netmask 24\nadd a 192.0.2.0",
        "{\"ip\": \"192.0.2.0\", \"subnet\": 24}",
        "{\"ip\": \"192.0.2.0\", \"mask\": 24}",
        "{\"ip\": \"192.0.2.1\", \"network\": \"192.0.2.0/24\"}",
        "{\"asn\": 64496}",
        "{\"cidr\": \"192.0.2.0/2",
    ] {
        for list in saved(&format!("198.51.100.1\n  {line}")) {
            let said = read(list);
            assert!(
                said.contains("c.toml:1:16: ") && said.contains("list.txt:2:"),
                "{line}: {said}"
            );
        }
    }
}

#[test]
fn what_is_no_list_is_refused_with_its_place_and_cause() {
    for (list, cause) in [
        ("192.0.2.1\n  192.0.2.300", "list.txt:2:3: `192.0.2.300`"),
        ("192.0.2.1,192.0.2.9", "one entry on each line"),
        ("192.0.2.9-192.0.2.1", "lower address first"),
        (
            "<html>\n<p>Your IP address 192.0.2.1 made too many requests",
            "list.txt:1:1: `<html>`",
        ),
        ("Error: no such IP list", "list.txt:1:1: `Error:`"),
        (
            "ip.example.com\n192.0.2.1",
            "list.txt:1:1: `ip.example.com`",
        ),
        (
            "ip,reason\n192.0.2.1,a\n\n# b\n192.0.2.300,c",
            "list.txt:5:1: `192.0.2.300`",
        ),
        ("reason,ip\na,192.0.2\nb,192.0.2.1", "list.txt:2:1: "),
        ("ip,reason\n192.0.2.1,a\n,b", "list.txt:3:1: "),
        (
            "ip,reason\n192.0.2.1,\"a\n192.0.2.2,b",
            "list.txt:2:1: a quote is not closed",
        ),
        (
            "src_ip,dst_ip\n192.0.2.1,192.0.2.2",
            "list.txt:1:1: cannot tell which column",
        ),
        (
            "ip,to\n192.0.2.1,192.0.2.9",
            "list.txt:1:1: cannot tell which column",
        ),
    ] {
        for list in saved(list) {
            assert!(read(&list).contains(cause), "{list:?}: {}", read(&list));
        }
    }
}

#[test]
fn a_prefix_that_is_far_too_wide_is_a_bad_line() {
    for (list, cause) in [
        (
            "192.0.2.1\n0.0.0.0/0",
            "list.txt:2:1: `0.0.0.0/0` holds much",
        ),
        ("::/0", "list.txt:1:1: `::/0` holds much"),
        ("2000::/4", "holds much"),
        ("128.0.0.0/1", "holds much"),
        ("64.0.0.0/4", "holds much"),
        ("1.0.0.0 - 223.255.255.255", "holds much"),
        ("add a 0.0.0.0/1", "holds much"),
        (
            "198.51.100.0/2",
            "`198.51.100.0/2` means all of 192.0.0.0/2",
        ),
        ("ip,n\n192.0.2.7/16,1", "list.txt:2:1: `192.0.2.7/16`"),
        ("2001:db8::1/32", "means all of 2001:db8::/32"),
        ("::ffff:192.0.2.0/24", "means all of ::/24"),
    ] {
        assert!(read(list).contains(cause), "{list}: {}", read(list));
    }
    let usual = "192.0.2.7/24\n224.0.0.0/3\n6.0.0.0/7\n2001:db8::1/64\n8000::/1\n3000::/4";
    assert_eq!(policy(usual).unwrap().warnings(), [""; 0]);
}

#[test]
fn a_list_with_no_entry_is_a_warning_unless_it_marks_its_end() {
    for list in [
        "",
        "\u{feff}\r\n",
        "ip,reason\n",
        "start,end\n",
        "; Spamhaus DROP List\n; Expires: soon\n",
        "create a hash:ip family inet\n",
        "{\"type\":\"metadata\",\"records\":0}\n",
    ] {
        let warnings = policy(list).unwrap().warnings();
        assert!(
            warnings.len() == 1 && warnings[0].contains("list.txt: it is empty"),
            "{list}: {warnings:?}"
        );
    }
    for list in saved("# none yet\n# end") {
        assert_eq!(policy(list).unwrap().warnings(), [""; 0]);
    }
}

#[test]
fn a_list_that_says_more_than_these_addresses_is_refused_with_the_cause() {
    for (list, cause) in [
        (
            "add good 198.51.100.0/24\nadd bad 192.0.2.1",
            ":2:1: it holds several sets, `good` and `bad`",
        ),
        (
            "add whitelist 198.51.100.0/24\nadd bad6 2001:db8::1",
            "several sets",
        ),
        (
            "ip,action\n192.0.2.1,block\n192.0.2.2,allow",
            ":3:1: `action=allow`",
        ),
        ("ip;Action\n192.0.2.1;DROP\n192.0.2.2;log", "`Action=log`"),
        ("list,ip\nWhitelist,192.0.2.2", "`list=Whitelist`"),
        (
            "ip,allowed\n192.0.2.1,no\n192.0.2.2,yes",
            ":3:1: `allowed=yes`",
        ),
        (
            "{\"ip\":\"192.0.2.2\",\"action\":\"accept\"}",
            "`action=accept`",
        ),
        (
            "{\"ip\":\"192.0.2.2\",\"blocked\":false}",
            "`blocked=false`",
        ),
        ("192.0.2.1 deny\n192.0.2.2 allow", ":2:1: `allow` does not"),
        ("192.0.2.2,2026-01-02,action=allow", "`action=allow`"),
        (
            "cc|start|value\nUS|100.64.0.0|768",
            "`start` begins a range",
        ),
        (
            "ip,count\n100.64.0.0,768\n100.65.0.8,8",
            ":2:1: `768` follows",
        ),
        ("100.64.0.0 1024", "`1024` follows"),
        ("ip,num_addresses\n100.64.0.1,5", "`num_addresses` could be"),
        ("{\"ip\":\"100.64.0.0\",\"count\":256}", "`256` follows"),
        (
            "ip,max\n100.64.0.0,100.64.2.255",
            "cannot tell which column",
        ),
        ("ip,bis\n100.64.0.0,100.64.2.255", "`bis` could be the end"),
    ] {
        for list in saved(list) {
            assert!(read(&list).contains(cause), "{list:?}: {}", read(&list));
        }
    }
    for list in [
        "ip,action,count\n192.0.2.0,Block,256\n192.0.2.7,,2",
        "min,max\n192.0.2.0,192.0.2.0\n192.0.2.7,192.0.2.7",
        "192.0.2.0 ; allow me to explain\n192.0.2.7 # allow",
    ] {
        assert_eq!(read(list), "192.0.2.0/32 192.0.2.7/32", "{list}");
    }
}
