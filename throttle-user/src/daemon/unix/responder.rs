//! Answers the connections that the programs refuse, on a thread of its own.
//!
//! Each service has a socket with an abstract name, which no user, mount or `chroot` of the proxy
//! can hide. The programs send connections there only until a deadline that its task keeps renewing.

use std::collections::VecDeque;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use throttle_common::admission::layout::budgets::{self, Standing};
use throttle_common::admission::layout::classes::USUAL_WORK_MILLI;
use throttle_common::admission::layout::records::{Reason, Refusal};
use throttle_common::admission::layout::rules::{ClassRules, Page};
use throttle_common::admission::reply::{self, Text, Wording};
use throttle_common::admission::retry;
use throttle_common::admission::unix::layout::{RESPONDER_NAME_BYTES, Service as Words};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time;

use super::dialect::{self, Reading, Request};
use crate::kernel::admission::Budgets;
use crate::kernel::{SharedArray, monotonic_ns};
use crate::policy::tables::admission::{Ids, classes, pages};
use crate::policy::{Policy, Service};

/// Of all services together: a quarter of a daemon's usual descriptors. One more ends the oldest.
const MAX_CONNECTIONS: usize = 256;
/// What is kept of a request, so all connections together take 4 MiB. A longer head is answered unread.
const MAX_HEAD_BYTES: usize = 16 << 10;
/// An upload is read to its end, or the proxy would log that it could not send it. But not for longer.
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);

/// A slower upload is answered before its end, so that few connections ever wait for their answers.
const LONGEST_UPLOAD: Duration = Duration::from_secs(2);

const RENEWAL: Duration = Duration::from_millis(100);
/// A daemon that hangs stops refusing after this long.
const DEADLINE: Duration = Duration::from_millis(700);
/// A responder that closes first answers for this long, since some connections are on their way.
const DRAIN_TIME: Duration = Duration::from_millis(50);

/// If so many are redirected and none is answered for so long, the proxy is getting errors in place
/// of refusals, and may give up on its upstream. Refusing is then paused.
const UNANSWERED: u64 = 3;
const UNANSWERED_FOR: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_mins(1);

/// A level is held for some seconds.
const SWITCHED_OFF_RETRY: Duration = Duration::from_secs(5);

/// What a service's refusals say.
#[derive(Clone)]
pub struct ReplyFormat {
    pool: u16,
    rules: ClassRules,
    cors: bool,
    /// Those that reload, and that do not.
    pages: Arc<[Page; 2]>,
}

impl ReplyFormat {
    pub fn new(service: &Service, policy: &Policy, ids: &Ids) -> Self {
        Self {
            pool: ids.pools.id(&service.pool),
            rules: classes::unrouted(service, policy, ids),
            cors: service.cors,
            pages: Arc::new([pages::reloading(policy), pages::unsent()]),
        }
    }

    /// In HTTP, and word for word what the kernel writes on a port.
    fn refusal(&self, request: &Request, budgets: &Budgets) -> Vec<u8> {
        let off_at_level = u64::from(self.rules.off_at_level);
        let (reason, wait) = if (1..=budgets.settings().level.load()).contains(&off_at_level) {
            (Reason::SwitchedOff, SWITCHED_OFF_RETRY)
        } else {
            let pool = &budgets.pools[usize::from(self.pool)];
            let rank = budgets::rank(self.rules.priority, Standing::Quiet) as u8;
            let wait_ns = retry::wait_ns(
                pool,
                (rank, None),
                USUAL_WORK_MILLI,
                monotonic_ns(),
                fastrand::u64(..),
            );
            (
                Reason::Busy,
                Duration::from_nanos(wait_ns.unwrap_or_default()),
            )
        };
        let refusal = Refusal {
            retry_after_s: (wait.as_secs_f64().ceil() as u32).max(1),
            reason,
            is_bodiless: request.method == b"HEAD",
            allows_any_origin: self.cors,
        };
        let (wording, page) = match &request.method[..] {
            _ if !request.accepts_html || refusal.is_bodiless => (Wording::Plain, None),
            b"GET" => (Wording::Reloading, Some(&self.pages[0])),
            _ => (Wording::Unsent, Some(&self.pages[1])),
        };
        let mut text = Text::default();
        let length = reply::compose(refusal, wording, &mut text) as usize;
        let page = page.map(|it| &bytemuck::bytes_of(&it.bytes)[..it.length as usize]);
        [
            &bytemuck::bytes_of(&text)[..length],
            page.unwrap_or_default(),
        ]
        .concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryFault {
    Unreached,
    Foreign,
}

/// Of requests.
#[derive(Clone, Copy)]
pub struct RequestCounters {
    pub admitted: u64,
    pub kept_alive: u64,
}

/// Drop each [`Responder`] before it.
pub struct Responders {
    runtime: Runtime,
    shared: Arc<Shared>,
}

struct Shared {
    budgets: Arc<Budgets>,
    words: SharedArray<Words>,
    /// The oldest first.
    connections: Mutex<VecDeque<AbortHandle>>,
}

/// One service's. Once it is dropped, nothing is sent to it.
pub struct Responder {
    state: Arc<State>,
    format: watch::Sender<ReplyFormat>,
}

struct State {
    shared: Arc<Shared>,
    id: usize,
    answered: AtomicU64,
    foreign: AtomicU64,
    delivery_fault: watch::Sender<Option<DeliveryFault>>,
}

impl Responders {
    pub fn start(budgets: Arc<Budgets>, words: SharedArray<Words>) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(1).thread_name("responder");
        Ok(Self {
            runtime: runtime.enable_all().build()?,
            shared: Arc::new(Shared {
                budgets,
                words,
                connections: Mutex::default(),
            }),
        })
    }

    pub fn open(&self, id: u16, format: &ReplyFormat) -> Result<Responder> {
        let mut name = format!("\0throttle-{:032x}", fastrand::u128(..)).into_bytes();
        name.truncate(RESPONDER_NAME_BYTES);
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name[1..])?)
            .context("cannot open the responder's socket")?;
        listener.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        let listener = UnixListener::from_std(listener)?;
        let state = Arc::new(State {
            shared: Arc::clone(&self.shared),
            id: id.into(),
            answered: AtomicU64::default(),
            foreign: AtomicU64::default(),
            delivery_fault: watch::Sender::default(),
        });
        state.words().answers_until_ns.store(0);
        for (word, bytes) in state.words().responder.iter().zip(name.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes));
        }
        let format = watch::Sender::new(format.clone());
        tokio::spawn(Arc::clone(&state).serve(listener, format.subscribe()));
        Ok(Responder { state, format })
    }
}

impl Drop for Responders {
    fn drop(&mut self) {
        thread::sleep(DRAIN_TIME);
    }
}

impl Responder {
    pub fn set_format(&self, format: &ReplyFormat) {
        self.format.send_replace(format.clone());
    }

    pub fn delivery_fault(&self) -> Option<DeliveryFault> {
        *self.state.delivery_fault.borrow()
    }

    pub fn counts(&self) -> RequestCounters {
        RequestCounters {
            kept_alive: self.state.words().kept_alive.load(),
            admitted: self.state.shared.budgets.services[self.state.id]
                .admitted
                .load(),
        }
    }
}

impl State {
    fn words(&self) -> &Words {
        &self.shared.words[self.id]
    }

    async fn serve(self: Arc<Self>, listener: UnixListener, format: watch::Receiver<ReplyFormat>) {
        let renew = async {
            self.renew(format.clone()).await;
            self.words().answers_until_ns.store(0);
            time::sleep(DRAIN_TIME).await;
        };
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => self.spawn_answer(stream, format.borrow().clone()),
                    // The process is out of descriptors.
                    Err(_) => time::sleep(RENEWAL).await,
                }
                // Lets it read, or a burst would push out connections that have not had their turn.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { () = renew => {}, () = accept => {} }
    }

    /// Until the [`Responder`] is dropped.
    async fn renew(&self, mut format: watch::Receiver<ReplyFormat>) {
        let tally = || ConnectionCounters {
            redirected: self.words().redirected.load(),
            answered: self.answered.load(Relaxed),
            foreign: self.foreign.load(Relaxed),
        };
        let mut check = DeliveryCheck::new(tally());
        loop {
            let may_refuse = check.update(tally(), Instant::now());
            self.delivery_fault.send_replace(check.delivery_fault);
            let until_ns = monotonic_ns() + DEADLINE.as_nanos() as u64;
            (self.words().answers_until_ns).store(if may_refuse { until_ns } else { 0 });
            if let Ok(Err(_)) = time::timeout(RENEWAL, format.changed()).await {
                return;
            }
        }
    }

    fn spawn_answer(self: &Arc<Self>, stream: UnixStream, format: ReplyFormat) {
        let state = Arc::clone(self);
        let answer = async move { state.answer(stream, &format).await };
        let task = tokio::spawn(time::timeout(LONGEST_CONNECTION, answer));
        let mut connections =
            (self.shared.connections.lock()).expect("nothing panics under the lock");
        connections.retain(|it| !it.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(task.abort_handle());
    }

    async fn answer(&self, mut stream: UnixStream, format: &ReplyFormat) -> io::Result<()> {
        let mut head = Vec::with_capacity(MAX_HEAD_BYTES);
        let request = loop {
            let room = (MAX_HEAD_BYTES - head.len()) as u64;
            if (&mut stream).take(room).read_buf(&mut head).await? == 0 {
                // A health check that only connects, or a proxy whose client has left.
                self.answered.fetch_add(1, Relaxed);
                return Ok(());
            }
            match dialect::read(&head, head.len() == MAX_HEAD_BYTES) {
                Reading::More => {}
                Reading::Request(request) => break request,
                Reading::Foreign => {
                    self.foreign.fetch_add(1, Relaxed);
                    return Ok(());
                }
            }
        };
        self.answered.fetch_add(1, Relaxed);
        let upload = request.skip_upload(head.as_slice().chain(&mut stream));
        time::timeout(LONGEST_UPLOAD, upload).await.ok();
        let refusal = request.frame(format.refusal(&request, &self.shared.budgets));
        stream.write_all(&refusal).await?;
        stream.shutdown().await?;
        head.resize(MAX_HEAD_BYTES, 0);
        while stream.read(&mut head).await? != 0 {}
        Ok(())
    }
}

/// Of connections.
#[derive(Clone, Copy, Default)]
struct ConnectionCounters {
    redirected: u64,
    answered: u64,
    foreign: u64,
}

/// Whether refusals get through to the proxy.
struct DeliveryCheck {
    /// At the latest answer, or the start of the latest pause.
    settled: ConnectionCounters,
    suspect_since: Option<Instant>,
    paused_until: Option<Instant>,
    /// Until the next answer.
    delivery_fault: Option<DeliveryFault>,
}

impl DeliveryCheck {
    fn new(tally: ConnectionCounters) -> Self {
        Self {
            settled: tally,
            suspect_since: None,
            paused_until: None,
            delivery_fault: None,
        }
    }

    /// Returns whether the programs may refuse.
    fn update(&mut self, tally: ConnectionCounters, now: Instant) -> bool {
        if tally.answered > self.settled.answered {
            *self = Self::new(tally);
        } else if tally.redirected >= self.settled.redirected + UNANSWERED
            && now >= *self.suspect_since.get_or_insert(now) + UNANSWERED_FOR
        {
            let is_foreign = tally.foreign > self.settled.foreign;
            *self = Self {
                paused_until: Some(now + PAUSE),
                delivery_fault: Some(if is_foreign {
                    DeliveryFault::Foreign
                } else {
                    DeliveryFault::Unreached
                }),
                ..Self::new(tally)
            };
        }
        self.paused_until.is_none_or(|it| now >= it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally([redirected, answered, foreign]: [u64; 3]) -> ConnectionCounters {
        ConnectionCounters {
            redirected,
            answered,
            foreign,
        }
    }

    #[test]
    fn refusing_pauses_while_no_refusal_gets_through() {
        for (foreign, delivery_fault) in
            [(0, DeliveryFault::Unreached), (9, DeliveryFault::Foreign)]
        {
            let (mut check, start) = (
                DeliveryCheck::new(ConnectionCounters::default()),
                Instant::now(),
            );
            let (lost, later) = (tally([9, 0, foreign]), start + UNANSWERED_FOR);
            assert!(check.update(lost, start));
            assert!(!check.update(lost, later));
            assert!(check.update(lost, later + PAUSE));
            assert_eq!(check.delivery_fault, Some(delivery_fault));
            assert!(check.update(tally([10, 1, foreign]), later + PAUSE));
            assert_eq!(check.delivery_fault, None);
        }
    }

    #[test]
    fn strangers_at_the_responder_pause_nothing() {
        let (mut check, start) = (
            DeliveryCheck::new(ConnectionCounters::default()),
            Instant::now(),
        );
        for second in 1..10 {
            let now = start + Duration::from_secs(second);
            assert!(check.update(tally([0, 0, 100 * second]), now));
        }
        assert_eq!(check.delivery_fault, None);
    }
}
