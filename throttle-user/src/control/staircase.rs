//! The evidence of a queue: latency that climbs step after step, while the backlog grows.
//!
//! A step is a span of time in which answers as quick as those of the span before have become rare.
//! Nothing else that looks like overload makes two in a row. Slower work makes one. After a pause
//! or a burst the backlog shrinks. And when long polls or a slow route begin, quick answers keep
//! coming at their old rate, however many slow ones join them.
//!
//! Spans of every length are tried, each twice the last. So a flood is seen in the first few
//! answers, and a creeping overload or uneven work as soon as there are enough.

use super::baseline::FLAT;

/// The shortest span has the fewest answers that have a median. The longest has 2¹¹ times as many,
/// which shows an overload of a few percent.
const LEAST_ANSWERS: usize = 3;
const SCALES: usize = 12;
/// A span keeps this many quantiles of its latencies, which gives the share of quick ones to 3%.
const QUANTILES: usize = 32;
/// A step raises latency by at least this factor, which jitter does not do to a median.
const RISE: f64 = 1.1;
/// In standard deviations. Chance gives as many about once in 2,000 tries, and the backlog must agree.
const SIGNIFICANT: f64 = 3.3;
/// The calm before a flood is remembered as about this many arrivals, which gives its rates to 7%.
const CALM_ARRIVALS: f64 = 200.0;
/// Latency under this many times the usual is prompt: a limit would itself allow twice the usual. So
/// is a delay that scheduling could cause.
pub(super) const SLOW: f64 = 3.0;
const NOISE_S: f64 = 0.01;
/// Arrivals that last less than three ticks are a burst.
const BURST_S: f64 = 0.14;
/// Work that slows down by degrees climbs too, but leaves less than this share of its arrivals behind.
const LEFT_BEHIND: f64 = 0.05;
/// Beyond this many times the usual latency, a slow climb is believed as well: work that slows down
/// by degrees seldom goes beyond ten.
const VERY_SLOW: f64 = 16.0;
/// A queue that is believed at its first signs leaves this share of the arrivals behind, as 1.25
/// times the capacity does. A milder overload gives time for a whole staircase.
const STARTING_SHARE: f64 = 0.2;
/// With fewer arrivals than this during an answer's latency, the server is keeping up: as many fit
/// in the shortest queue that is ever believed.
const LEAST_BEHIND_FRONT: f64 = 8.0;
/// Demand has leapt when it grew this many times, which takes a server at 70% past its capacity.
const LEAP: f64 = 1.5;

/// What is known of a class apart from its staircase.
pub(super) struct Context {
    /// Its typical latency with no queue, and the spread of that.
    pub(super) usual_s: f64,
    pub(super) spread: f64,
    /// Whether some of its requests wait for events, so that its backlog means little.
    pub(super) has_waiters: bool,
    /// The longest queue of it that chance explains.
    pub(super) chance_queue: f64,
    /// Whether demand exceeds a capacity that is known already.
    pub(super) is_overload_expected: bool,
}

/// A queue that has been found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Queue {
    /// Answers a second while it grew.
    pub(super) throughput: f64,
    pub(super) length: f64,
}

#[derive(Clone, Debug, Default)]
struct Span {
    seconds: f64,
    admitted: f64,
    answered: f64,
    samples: f64,
    /// The most by which one of its requests arrived before another that was answered first.
    overtaken_s: f64,
    /// Evenly spaced in rank, once the span has ended.
    latencies: Vec<f32>,
}

impl Span {
    fn growth(&self) -> f64 {
        self.admitted - self.answered
    }

    fn quantile_s(&self, share: f64) -> f64 {
        self.latencies[(share * self.latencies.len() as f64) as usize].into()
    }

    fn median_s(&self) -> f64 {
        self.quantile_s(0.5)
    }

    fn samples_within(&self, seconds: f64) -> f64 {
        let within = self
            .latencies
            .partition_point(|it| f64::from(*it) <= seconds);
        self.samples * within as f64 / self.latencies.len() as f64
    }

    /// By how many standard deviations quick answers have become rarer since `earlier`: a G-test.
    fn step_from(&self, earlier: &Self) -> f64 {
        let quick_s = RISE * earlier.median_s();
        // The answer that set the bar is no evidence.
        let then = (earlier.samples_within(quick_s) - 1.0).max(0.0);
        let now = self.samples_within(quick_s);
        let rate = (then + now) / (earlier.seconds + self.seconds);
        let [gained, lost] = [(then, earlier.seconds), (now, self.seconds)]
            .map(|(count, seconds)| deviance(count, rate * seconds));
        (gained + lost)
            .sqrt()
            .copysign(then - rate * earlier.seconds)
    }

    fn is_all_above(&self, earlier: &Self) -> bool {
        self.latencies.first() > earlier.latencies.last()
            && self.median_s() > RISE * earlier.median_s()
    }

    /// After work has slowed down, throughput returns by degrees. Behind a queue it is level.
    fn is_catching_up_with(&self, earlier: &Self) -> bool {
        let expected = earlier.answered * self.seconds / earlier.seconds;
        let has_risen = self.answered
            > (FLAT * expected).max(expected + 2.0 * (self.answered + expected).sqrt());
        // A buried processor's rises too, but stays a trickle.
        has_risen && self.answered > self.admitted / SLOW
    }

    /// One span of `parts`, which may be unsorted if it is alone.
    fn join(parts: &[Self]) -> Self {
        let mut whole = Self::default();
        let mut weighted = Vec::new();
        for part in parts {
            whole.seconds += part.seconds;
            whole.admitted += part.admitted;
            whole.answered += part.answered;
            whole.samples += part.samples;
            whole.overtaken_s = whole.overtaken_s.max(part.overtaken_s);
            let weight = part.samples / part.latencies.len() as f64;
            weighted.extend(part.latencies.iter().map(|&it| (it, weight)));
        }
        weighted.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
        let stride = whole.samples / weighted.len().min(QUANTILES) as f64;
        let mut rank = 0.0;
        for (latency, weight) in weighted {
            rank += weight;
            let reached = (rank / stride).round() as usize;
            whole
                .latencies
                .resize(reached.max(whole.latencies.len()), latency);
        }
        whole
    }
}

/// The latest spans of one length, the oldest first.
#[derive(Clone, Debug, Default)]
struct Scale {
    spans: Vec<Span>,
    is_pair_open: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Staircase {
    open: Span,
    scales: Vec<Scale>,
    /// What has piled up since the class was last prompt, and what has arrived since.
    backlog: f64,
    busy: Stretch,
    has_climbed: bool,
    first_s: Option<f64>,
    calm: Calm,
}

impl Staircase {
    pub(super) fn count(&mut self, elapsed_s: f64, admitted: f64, answered: f64) {
        self.open.seconds += elapsed_s;
        self.open.admitted += admitted;
        self.open.answered += answered;
    }

    pub(super) fn add(&mut self, latency_s: f64, overtaken_s: f64) {
        self.open.overtaken_s = self.open.overtaken_s.max(overtaken_s);
        self.open.samples += 1.0;
        self.open.latencies.push(latency_s as f32);
    }

    /// The median of the latest answers.
    pub(super) fn level_s(&self) -> f64 {
        self.latest().map_or(0.0, Span::median_s)
    }

    fn latest(&self) -> Option<&Span> {
        self.scales.first()?.spans.last()
    }

    /// The least rate of arrivals that explains those since the class was last prompt. Where they
    /// are few, it shows a leap long before an average does.
    pub(super) fn least_demand(&self) -> f64 {
        let [admitted, seconds] = [
            self.busy.admitted + self.open.admitted,
            self.busy.seconds + self.open.seconds,
        ];
        // The square root of a Poisson count has a standard deviation of a half: this is two below.
        (admitted.sqrt() - 1.0).max(0.0).powi(2) / seconds.max(BURST_S)
    }

    /// Whether latency got to where it is by steps, even if the backlog has stopped growing.
    pub(super) fn has_climbed(&self) -> bool {
        self.has_climbed
    }

    /// Ends the spans that are due, and gives the queue that they show, and whether they alone prove it.
    pub(super) fn climb(&mut self, context: &Context) -> Option<(Queue, bool)> {
        if self.open.latencies.len() < LEAST_ANSWERS {
            return None;
        }
        let mut span = Span::join(&[std::mem::take(&mut self.open)]);
        // If the first requests ever seen met a queue, the baseline has one too.
        let first_s = *self.first_s.get_or_insert(span.median_s());
        let is_young = self.scales.len() < SCALES / 2;
        let usual_s = context
            .usual_s
            .min(if is_young { first_s } else { f64::MAX });
        let young = &Context {
            usual_s,
            ..*context
        };
        if span.median_s() < FLAT * usual_s {
            (self.backlog, self.has_climbed) = (0.0, false);
        }
        self.busy.add(&span, 0.0, f64::from(self.backlog > 0.0));
        self.backlog = (self.backlog + span.growth()).max(0.0);
        self.calm.add(&span, self.backlog, context);

        let (mut found, mut is_proven) = (None, false);
        for index in 0..SCALES {
            if index == self.scales.len() {
                self.scales.push(Scale::default());
            }
            let Scale {
                spans,
                is_pair_open,
            } = &mut self.scales[index];
            spans.drain(..spans.len().saturating_sub(2));
            spans.push(span);
            if let Ok(spans) = <&[Span; 3]>::try_from(spans.as_slice()) {
                let has_climbed = has_climbed(spans, &self.calm, young);
                self.has_climbed |= has_climbed;
                let [_, middle, last] = spans;
                // A burst is in one span, and the next has not grown.
                let was_long = self.backlog - last.growth()
                    > (context.chance_queue / 2.0).max(last.growth() / 3.0);
                is_proven |= has_climbed && falls_behind(spans, self.backlog, context);
                let is_queue =
                    is_proven && has_climbed || was_long && is_starting(spans, &self.calm, context);
                let throughput =
                    (middle.answered + last.answered) / (middle.seconds + last.seconds);
                found = is_queue.then_some(throughput).or(found);
            }
            *is_pair_open ^= true;
            if *is_pair_open {
                break;
            }
            span = Span::join(&spans[spans.len() - 2..]);
        }
        let length = self.backlog;
        let throughput = found.filter(|it| it.is_finite() && length > context.chance_queue)?;
        // Requests that wait for events pile up too, but a queue also stands behind the latest answers.
        let front_s = self.latest().map_or(0.0, |it| it.quantile_s(0.0));
        let behind_front = self.busy.admitted / self.busy.seconds * front_s;
        let queue = Queue { throughput, length };
        (!context.has_waiters || behind_front > LEAST_BEHIND_FRONT).then_some((queue, is_proven))
    }
}

/// Of a Poisson count: its distance from what was expected, in standard deviations, squared.
fn deviance(count: f64, expected: f64) -> f64 {
    let ratio = count.max(f64::EPSILON) / expected.max(f64::EPSILON);
    (2.0 * (count * ratio.ln() - count + expected)).max(0.0)
}

fn is_over(latency_s: f64, times: f64, usual_s: f64) -> bool {
    latency_s > (times * usual_s).max(usual_s + NOISE_S)
}

fn has_climbed([first, middle, last]: &[Span; 3], calm: &Calm, context: &Context) -> bool {
    let usual_s = context.usual_s;
    let is_significant = last.step_from(first) > SIGNIFICANT
        && middle.step_from(first).min(last.step_from(middle)) > SIGNIFICANT / 3.0;
    // The first answers after work has slowed down are the quick ones of many. So they come at less
    // than the old rate, and not in their turn.
    let may_be_slower_work = first.answered * calm.before.seconds
        <= calm.before.prompt * first.seconds
        && [first, middle, last]
            .iter()
            .any(|it| it.overtaken_s > usual_s);
    // Too few for that test, even the shortest spans fall in order by chance only once in 1,680 tries.
    // So do those of a chance queue, but it grows slowly.
    let is_in_order = middle.is_all_above(first)
        && last.is_all_above(middle)
        && middle.growth() + last.growth() > middle.answered + last.answered
        && !may_be_slower_work;
    // When work slows down at once, the last of the old requests make steps up to here.
    first.median_s() > 2.0 * usual_s
        && is_over(last.median_s(), SLOW, usual_s)
        // Even work leaves in waves, and less than one says nothing of the throughput.
        && middle.seconds + last.seconds > usual_s
        && !last.is_catching_up_with(first)
        && (is_in_order || is_significant)
}

fn falls_behind([first, middle, last]: &[Span; 3], backlog: f64, context: &Context) -> bool {
    let (growth, admitted) = (
        middle.growth() + last.growth(),
        middle.admitted + last.admitted,
    );
    // Under sharing it is the few slow requests that are left behind.
    let is_steep = growth * (1.0 + context.spread.powi(2)) > LEFT_BEHIND * admitted
        || is_over(last.median_s(), VERY_SLOW, context.usual_s);
    // By chance it would vary by about the square root of itself.
    is_steep
        && growth > admitted.min(4.0 * backlog).sqrt()
        && [first, middle, last].iter().all(|it| it.growth() > 0.0)
}

/// The first signs of a queue are enough if the capacity is known, or if demand has leapt.
fn is_starting([first, middle, last]: &[Span; 3], calm: &Calm, context: &Context) -> bool {
    let is_expected = context.is_overload_expected && last.median_s() > RISE * first.median_s();
    (is_expected || calm.is_swept_away(context))
        && is_over(last.median_s(), SLOW / 2.0, context.usual_s)
        && middle.seconds + last.seconds > BURST_S
        && middle.growth() > 0.0
        && last.growth() > STARTING_SHARE * last.admitted
}

/// Sums over a stretch of spans.
#[derive(Clone, Debug, Default)]
struct Stretch {
    seconds: f64,
    admitted: f64,
    prompt: f64,
}

impl Stretch {
    fn add(&mut self, span: &Span, prompt_s: f64, kept: f64) {
        self.seconds = kept * self.seconds + span.seconds;
        self.admitted = kept * self.admitted + span.admitted;
        let sampling = (span.answered / span.samples).max(1.0);
        self.prompt = kept * self.prompt + sampling * span.samples_within(prompt_s);
    }
}

/// The latest spans in which little had piled up, and those since answers were last mostly prompt.
#[derive(Clone, Debug, Default)]
struct Calm {
    before: Stretch,
    since: Stretch,
    /// An answer is prompt within this. It must be the same for both.
    prompt_s: f64,
}

impl Calm {
    fn add(&mut self, span: &Span, backlog: f64, context: &Context) {
        let prompt_s = (SLOW / 2.0 * context.usual_s).max(context.usual_s + NOISE_S);
        if backlog < context.chance_queue / 2.0 {
            if (prompt_s / self.prompt_s).ln().abs() > FLAT.ln() {
                (self.prompt_s, self.before) = (prompt_s, Stretch::default());
            }
            let kept = (-span.admitted.min(CALM_ARRIVALS / 8.0) / CALM_ARRIVALS).exp();
            self.before.add(span, self.prompt_s, kept);
        }
        if span.median_s() <= self.prompt_s || backlog < context.chance_queue / 2.0 {
            self.since = Stretch::default();
        } else {
            self.since.add(span, self.prompt_s, 1.0);
        }
    }

    /// Whether far more arrive than did before, and yet far fewer are answered promptly.
    fn is_swept_away(&self, context: &Context) -> bool {
        let Self { before, since, .. } = self;
        let [arrivals, due] =
            [before.admitted, before.prompt].map(|it| it * since.seconds / before.seconds);
        !context.has_waiters
            && since.seconds > context.usual_s
            && before.admitted > CALM_ARRIVALS / 8.0
            && since.admitted > LEAP * arrivals + SIGNIFICANT * arrivals.sqrt()
            && since.prompt < due / 2.0
            && deviance(since.prompt, due).sqrt() > SIGNIFICANT + 1.0
    }
}
