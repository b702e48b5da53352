//! What the name of a column, or of a JSON key, says of its contents.

const ADDRESS_WORDS: [&str; 14] = [
    "ip",
    "ips",
    "ipv4",
    "ipv6",
    "ipaddr",
    "ipaddress",
    "address",
    "addresses",
    "addr",
    "cidr",
    "prefix",
    "network",
    "subnet",
    "range",
];
/// These name the entry only when they stand alone: `source_port` does not.
const ADDRESS_NAMES: [&str; 5] = ["host", "source", "src", "indicator", "netblock"];
pub(super) const START_WORDS: [&str; 6] = ["start", "first", "from", "begin", "min", "low"];
pub(super) const END_WORDS: [&str; 7] = ["end", "last", "to", "stop", "broadcast", "max", "high"];
const MASK_WORDS: [&str; 6] = ["mask", "netmask", "length", "len", "bits", "prefixlen"];
/// These name the length if the column holds a number.
pub(super) const PREFIX_WORDS: [&str; 4] = ["cidr", "prefix", "netblock", "subnet"];
const SIZE_WORDS: [&str; 4] = ["size", "hosts", "addresses", "ips"];
const COUNT_WORDS: [&str; 6] = ["count", "num", "number", "n", "total", "value"];

/// A column's name, in words: `dst_ip`, `DstIP` and `Dst IP` are the same.
pub(super) struct Name {
    pub text: String,
    words: Vec<String>,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut spaced = String::new();
        for (before, character) in " ".chars().chain(text.chars()).zip(text.chars()) {
            if before.is_lowercase() && character.is_uppercase() {
                spaced.push(' ');
            }
            spaced.extend(character.to_lowercase());
        }
        let words = spaced
            .split(|c: char| !c.is_alphanumeric())
            .filter(|it| !it.is_empty());
        Self {
            text: text.to_owned(),
            words: words.map(str::to_owned).collect(),
        }
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(&word.as_str()))
    }

    pub fn is_only(&self, lists: &[&[&str]]) -> bool {
        let is_listed = |word: &String| lists.iter().any(|list| list.contains(&word.as_str()));
        !self.words.is_empty() && self.words.iter().all(is_listed)
    }

    /// Such as `ip` or `IP address`, but not `reporter_ip`.
    pub fn is_plain_address(&self) -> bool {
        self.is_only(&[&ADDRESS_WORDS]) || self.is_only(&[&ADDRESS_NAMES])
    }

    /// A host's name, such as `ip.example.com` or `ip-10-0-0-1`, is an entry that cannot be read.
    pub fn is_address(&self) -> bool {
        let is_host =
            self.text.contains('.') || self.words.iter().any(|it| it.parse::<u8>().is_ok());
        !is_host
            && (self.has(&ADDRESS_WORDS)
                || self.is_plain_address()
                || self.is_only(&[&START_WORDS]))
    }

    /// Such as `netmask` or `prefix length`, but not `ban length`.
    pub fn is_mask(&self) -> bool {
        self.has(&MASK_WORDS) && self.is_only(&[&MASK_WORDS, &ADDRESS_WORDS, &["net"]])
    }

    /// Whether a key of this name could hold a mask, or the end of a range.
    pub fn could_extend(&self) -> bool {
        self.is_mask()
            || self.is_only(&[&PREFIX_WORDS, &["range"]])
            || self.has(&END_WORDS) && (self.words.len() == 1 || self.has(&ADDRESS_WORDS))
    }

    /// Such as `start` or `first_ip`, but not `from`, which is also where a packet came from.
    pub fn is_start(&self) -> bool {
        self.has(&START_WORDS)
            && !self.has(&["from"])
            && self.is_only(&[&START_WORDS, &ADDRESS_WORDS])
    }

    /// Such as `size` or `num_addresses`.
    pub fn is_size(&self) -> bool {
        let counts_addresses =
            self.has(&COUNT_WORDS) && (self.has(&ADDRESS_WORDS) || self.has(&["host"]));
        (self.has(&SIZE_WORDS) || counts_addresses)
            && self.is_only(&[
                &SIZE_WORDS,
                &COUNT_WORDS,
                &ADDRESS_WORDS,
                &["host", "net", "block", "of"],
            ])
    }

    /// A count that does not say of what.
    pub fn is_count(&self) -> bool {
        self.is_only(&[&COUNT_WORDS])
    }
}
