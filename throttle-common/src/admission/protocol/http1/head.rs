//! What the head of a request says of its sender.

use bytemuck::Zeroable;

use super::accept::Accept;
use crate::address::Address;
use crate::admission::credential::Digest;
use crate::admission::layout::rules::{Origin, proxy};
use crate::admission::protocol::address_text::AddressText;
use crate::admission::protocol::cgi::Variables;
use crate::admission::protocol::{Classified, Source};

const FOR: u64 = u32::from_be_bytes(*b"for=") as u64;

#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Head {
    pub(super) digest: Digest,
    pub(in crate::admission::protocol) address: AddressText,
    /// The last forwarded address that no listed proxy vouches past: a client can forge earlier ones.
    pub forwarded: Address,
    pub forwarded_origin: Origin,
    pub class: Classified,
    /// Of the first value of the tenant header that is some tenant's, so a decoy hides nothing.
    pub tenant: u16,
    /// Read so far, while it is pending.
    pub(in crate::admission::protocol) bytes: u16,
    pub(in crate::admission::protocol) variables: Variables,
    /// Read only if it is refused, or pending.
    pub accept: Accept,
    pub is_forwarded: bool,
    /// Its request is not judged yet, since a later segment may say whose it is.
    pub is_pending: bool,
}

impl Head {
    #[inline(always)]
    pub(in crate::admission::protocol) fn read_credential(
        &mut self,
        source: &impl Source,
        byte: u8,
    ) {
        if byte != b'\n' {
            let is_host = source.rules().tenant_header_is_host != 0;
            return self.digest.push(source.secret(), is_host, byte);
        }
        if self.tenant == 0 {
            self.tenant = source.tenant_of(self.digest.value);
        }
        self.digest = Digest::default();
    }

    /// A value of `X-Forwarded-For`, or with `recent` one of `Forwarded` (RFC 7239), for which that
    /// word keeps the name of the present parameter.
    #[inline(always)]
    pub(in crate::admission::protocol) fn read_forwarded(
        &mut self,
        source: &impl Source,
        recent: &mut u64,
        byte: u8,
    ) {
        // A comma in quotes counts too, or a client's open quote could swallow the proxy's entry.
        if byte == b',' || byte == b'\n' {
            *recent = 0;
            self.end_entry(source);
            return;
        }
        if source.rules().uses_forwarded != 0 {
            match byte {
                ..=b' ' | b'"' => return,
                b';' => return *recent = 0,
                _ if *recent != FOR => {
                    return *recent = *recent << 8 | u64::from(byte.to_ascii_lowercase());
                }
                _ => {}
            }
        }
        self.address.push(byte);
    }

    /// True if the address that was read is a listed proxy's, which vouches for the one before.
    #[inline(always)]
    pub(in crate::admission::protocol) fn end_entry(&mut self, source: &impl Source) -> bool {
        let mut is_proxy = false;
        if let Some(address) = self.address.finish() {
            let origin = source.origin_of(address);
            is_proxy = origin.proxy == proxy::SETS_HEADERS;
            if !is_proxy {
                (self.forwarded, self.forwarded_origin) = (*address, origin);
                self.is_forwarded = true;
            }
        } else {
            // What came before an entry such as `unknown` is not vouched for.
            self.is_forwarded = false;
        }
        self.address = AddressText::default();
        is_proxy
    }
}
