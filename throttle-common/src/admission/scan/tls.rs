//! Finds requests and replies in TLS from the types and lengths of records, without keys.

use bytemuck::Zeroable;

use super::{Grammar, Scan};

const HEADER_BYTES: u8 = 5;
const CHANGE_CIPHER_SPEC: u8 = 20;
const APPLICATION_DATA: u8 = 23;
/// RFC 5246, section 6.2.3.
const MAX_RECORD_BYTES: u16 = (1 << 14) + 2048;

/// TLS 1.3 disguises alerts and its handshake as application data; their lengths betray them.
const ALERT_BYTES: u16 = 19;
const FINISHED_SHA256_BYTES: u16 = 53;
const FINISHED_SHA384_BYTES: u16 = 69;

/// HTTP/2's first exchange ends with a bare nine-byte frame that acknowledges the settings. These
/// are its lengths under TLS 1.2 with `ChaCha20`, TLS 1.3, and TLS 1.2 with AES-GCM.
const SETTINGS_ACK_BYTES: [u16; 3] = [25, 26, 33];
const SETTINGS_ACK_WITHIN_RECORDS: u8 = 6;

/// One direction's progress through the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Session {
    /// A server's: of its first record after a TLS 1.3 handshake.
    ticket_length: u16,
    /// Records of application data, up to 255.
    records: u8,
    has_spoken: bool,
    /// It sent part of its handshake as application data: this is TLS 1.3.
    has_disguised: bool,
    pub is_established: bool,
}

impl Scan {
    #[inline(always)]
    pub(super) fn read_tls(&mut self, byte: u8) {
        let reader = &mut self.reader;
        let fits = match reader.position {
            0 => (CHANGE_CIPHER_SPEC..=APPLICATION_DATA).contains(&byte),
            1 => byte == 3,
            2 => byte <= 3,
            3 => byte <= (MAX_RECORD_BYTES >> 8) as u8,
            _ => true,
        };
        if !fits {
            return reader.lose();
        }
        reader.remember(byte);
        reader.position += 1;
        if reader.position < HEADER_BYTES {
            return;
        }
        let (kind, length) = ((reader.recent >> 32) as u8, reader.recent as u16);
        reader.session.has_spoken = true;
        if kind == APPLICATION_DATA && length != ALERT_BYTES {
            self.reader.is_counted = match self.grammar {
                Grammar::ClientRecords => self.is_request(length),
                _ => self.is_reply(length),
            };
            self.found.begun += u32::from(self.reader.is_counted);
        }
        self.reader.remaining = length.into();
        self.reader.expect_body();
    }

    #[inline(always)]
    fn is_request(&mut self, length: u16) -> bool {
        let (client, server) = (&mut self.reader.session, &self.peer.session);
        if !client.is_established && !server.is_established {
            if server.has_disguised {
                client.has_disguised = true;
                client.is_established =
                    length == FINISHED_SHA256_BYTES || length == FINISHED_SHA384_BYTES;
                return false;
            }
            // Before the server has spoken, it is early data.
            client.is_established = server.has_spoken;
            if !client.is_established {
                return false;
            }
        }
        client.records = client.records.saturating_add(1);
        let [chacha, tls_13, gcm] = SETTINGS_ACK_BYTES;
        self.found.is_multiplexed |= (2..=SETTINGS_ACK_WITHIN_RECORDS).contains(&client.records)
            && if server.has_disguised {
                length == tls_13
            } else {
                length == chacha || length == gcm
            };
        true
    }

    #[inline(always)]
    fn is_reply(&mut self, length: u16) -> bool {
        let (server, client) = (&mut self.reader.session, &self.peer.session);
        if server.is_established {
            return true;
        }
        // A client whose last handshake record has an unusual length is done all the same.
        if !client.is_established && !client.has_disguised {
            server.has_disguised = true;
            return false;
        }
        // Tickets come on both sides of the first request, and all have one length.
        let may_be_ticket = server.has_disguised
            && self.peer.count <= 1
            && (server.ticket_length == 0 || server.ticket_length == length);
        if may_be_ticket {
            server.ticket_length = length;
            self.found.doubtful_length = length;
        }
        server.is_established = !may_be_ticket;
        server.is_established
    }
}

impl super::Reader {
    /// A server's: whether its every record is now a reply.
    #[inline(always)]
    pub fn is_past_tickets(&self) -> bool {
        self.session.is_established
    }

    /// A server's: of its session tickets, if it is known to have sent any.
    #[inline(always)]
    pub fn ticket_length(&self) -> u16 {
        self.session.ticket_length
    }
}
