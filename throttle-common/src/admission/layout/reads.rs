//! When servers read their requests. TC writes which socket has a request, a tracepoint when that
//! socket is next read, and the daemon looks at both.

use bytemuck::Zeroable;

use crate::atomic::Word;

/// The program, and the kernel's tracepoint, which fires whenever a process takes bytes from a TCP socket.
pub const PROGRAM: &str = "socket_read";
pub const TRACEPOINT: &str = "tcp_rcv_space_adjust";

/// The length of the mmapped array `READS`.
pub const READ_CELLS: usize = 1 << 16;

/// The latest request of a server's socket. Sockets are named by the kernel's cookie, which is never
/// 0 and never used again.
///
/// Sockets compete for an entry. The latest to get a request takes it, and the other's read goes
/// unseen. The stores are plain, so a race between the two may misdate one read.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Read {
    socket: Word,
    /// Until it is read, `UNREAD` and the request's [`Ticket`](crate::admission::slots::Ticket), which
    /// names its pool. From then on, the time of the read.
    state: Word,
}

impl Read {
    const UNREAD: u64 = 1 << 63;

    /// The kernel counts cookies up, so sockets of the same time seldom meet.
    #[inline(always)]
    pub fn index(socket: u64) -> u32 {
        (socket % READ_CELLS as u64) as u32
    }

    /// Bytes of a request are about to reach the socket.
    #[inline(always)]
    pub fn expect(&self, socket: u64, ticket: u64) {
        self.socket.store(socket);
        self.state.store(Self::UNREAD | ticket);
    }

    /// The socket is being read. Gives the request's ticket if this is the read that it waited for.
    #[inline(always)]
    pub fn note(&self, socket: u64, now_ns: impl FnOnce() -> u64) -> Option<u64> {
        let state = self.state_of(socket)?;
        (state & Self::UNREAD != 0).then(|| {
            self.state.store(now_ns());
            state
        })
    }

    #[inline(always)]
    pub fn time_ns(&self, socket: u64) -> Option<u64> {
        self.state_of(socket).filter(|it| it & Self::UNREAD == 0)
    }

    /// False too if the entry is another request's, so that nothing is known.
    pub fn is_unread(&self, ticket: u64) -> bool {
        self.state.load() == Self::UNREAD | ticket
    }

    #[inline(always)]
    fn state_of(&self, socket: u64) -> Option<u64> {
        (self.socket.load() == socket).then(|| self.state.load())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOCKET: u64 = 7;
    const RIVAL: u64 = SOCKET + READ_CELLS as u64;

    #[test]
    fn only_the_first_read_of_the_expected_socket_counts() {
        let read = Read::default();
        read.expect(SOCKET, 1);
        assert_eq!(read.note(RIVAL, || 10), None);
        assert!(read.is_unread(1));
        assert_eq!(read.note(SOCKET, || 20), Some(Read::UNREAD | 1));
        assert_eq!(read.note(SOCKET, || 30), None);
        assert_eq!((read.time_ns(SOCKET), read.is_unread(1)), (Some(20), false));
    }

    #[test]
    fn a_request_that_lost_its_entry_is_neither_read_nor_unread() {
        let read = Read::default();
        read.expect(SOCKET, 1);
        read.expect(RIVAL, 2);
        assert!(!read.is_unread(1));
        read.note(RIVAL, || 10);
        assert_eq!(read.time_ns(SOCKET), None);
    }
}
