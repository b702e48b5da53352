//! What is valid, but probably not what was meant. Each warning names the entry and the fix.

mod host;
mod lists;
mod services;
mod tenants;

pub use self::host::OwnNetworks;
pub use self::lists::doubt_host_bits;
pub(super) use self::lists::doubt_prefix;
use super::Policy;
use crate::text::printable;

/// One slip can recur on thousands of lines, and must not bury the other warnings.
const MOST_OF_A_KIND: usize = 8;

impl Policy {
    /// One printable sentence each. [`OwnNetworks::warnings`] has those that depend on the host.
    pub fn warnings(&self) -> Vec<String> {
        let discovery = self.discovery_warnings.iter();
        [
            tenants::warnings(self),
            services::warnings(self),
            lists::warnings(self),
            first_few(self.doubts.values().cloned()),
            discovery.map(|it| printable(it).into_owned()).collect(),
        ]
        .concat()
    }
}

fn first_few(warnings: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut warnings = warnings.into_iter();
    let mut few: Vec<_> = warnings.by_ref().take(MOST_OF_A_KIND).collect();
    if let (Some(last), Some(_)) = (few.last_mut(), warnings.next()) {
        last.push_str(" (and there are more like it)");
    }
    few
}
