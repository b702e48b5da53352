//! Collects the series of one scrape.

use std::fmt::{self, Display};
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

/// A metric's name, its help, and how to read it from a `T`.
pub type Metric<T, Value> = (&'static str, &'static str, fn(&T) -> Value);

pub fn label(name: &'static str, value: impl Display) -> Labels {
    vec![(name, value.to_string())]
}

pub fn with(labels: &Labels, name: &'static str, value: impl Display) -> Labels {
    [labels.clone(), label(name, value)].concat()
}

pub struct Sheet(Registry);

impl Default for Sheet {
    fn default() -> Self {
        Self(Registry::with_prefix("throttle"))
    }
}

impl Sheet {
    pub fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0)?;
        Ok(text)
    }

    pub fn gauges<T>(&mut self, metrics: &[Metric<T, Option<f64>>], subjects: &[(Labels, &T)]) {
        for (name, help, read) in metrics {
            let known = |(labels, it): &(Labels, &T)| Some((labels.clone(), read(it)?));
            self.gauge(name, help, subjects.iter().filter_map(known));
        }
    }

    pub fn counters<T>(&mut self, metrics: &[Metric<T, u64>], subjects: &[(Labels, &T)]) {
        for (name, help, read) in metrics {
            let series = (subjects.iter()).map(|(labels, it)| (labels.clone(), read(it)));
            self.counter(name, help, series);
        }
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (labels, count) in series {
            family.get_or_create(&labels).inc_by(count);
        }
        self.0.register(name, help, family);
    }
}
