//! The metrics of one scrape. They are made anew each time, so a deleted resource leaves no series.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lbaasd_core::model::Latencies;
use prometheus::core::Collector;
use prometheus::proto::{self, MetricFamily};
use prometheus::{CounterVec, GaugeVec, Opts, Registry};

#[derive(Default)]
pub struct Families {
    collectors: BTreeMap<String, Metric>,
    histograms: BTreeMap<String, MetricFamily>,
}

enum Metric {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

pub type Labels<'a> = &'a [(&'a str, String)];

impl Families {
    /// A name that ends in `_total` is a counter's.
    pub fn put(&mut self, name: &str, help: &str, labels: Labels, value: impl Into<f64>) -> prometheus::Result<()> {
        let collector = match self.collectors.entry(name.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let options = Opts::new(name, help).namespace("lbaasd");
                let names: Vec<&str> = labels.iter().map(|(name, _)| *name).collect();
                new.insert(if name.ends_with("_total") {
                    Metric::Counter(CounterVec::new(options, &names)?)
                } else {
                    Metric::Gauge(GaugeVec::new(options, &names)?)
                })
            }
        };
        let values: Vec<&str> = labels.iter().map(|(_, value)| value.as_str()).collect();
        match collector {
            Metric::Counter(counters) => counters.get_metric_with_label_values(&values)?.inc_by(value.into()),
            Metric::Gauge(gauges) => gauges.get_metric_with_label_values(&values)?.set(value.into()),
        }
        Ok(())
    }

    /// The crate's own histograms can only be given one observation at a time.
    pub fn put_histogram(&mut self, name: &str, help: &str, labels: Labels, latencies: Latencies) {
        let seconds = |milliseconds: u64| milliseconds as f64 / 1e3;
        let bucket = |(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(seconds(bound));
            bucket.set_cumulative_count(count);
            bucket
        };
        let label = |(name, value): &(&str, String)| {
            let mut label = proto::LabelPair::default();
            label.set_name(name.to_string());
            label.set_value(value.clone());
            label
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(latencies.cumulative().map(bucket).collect());
        histogram.set_sample_count(latencies.count());
        histogram.set_sample_sum(seconds(latencies.total_milliseconds));
        let mut series = proto::Metric::from_label(labels.iter().map(label).collect());
        series.set_histogram(histogram);
        let family = self.histograms.entry(name.into()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("lbaasd_{name}"));
            family.set_help(help.into());
            family.set_field_type(proto::MetricType::HISTOGRAM);
            family
        });
        family.mut_metric().push(series);
    }

    /// A registry sorts the series, which the collectors keep in no order.
    pub fn gather(self) -> prometheus::Result<Vec<MetricFamily>> {
        let registry = Registry::new();
        let mut label_names = BTreeMap::new();
        for metric in self.collectors.into_values() {
            let collector: Box<dyn Collector> = match metric {
                Metric::Counter(counters) => Box::new(counters),
                Metric::Gauge(gauges) => Box::new(gauges),
            };
            label_names.extend(collector.desc().into_iter().map(|it| (it.fq_name.clone(), it.variable_labels.clone())));
            registry.register(collector)?;
        }
        let mut families = registry.gather();
        // The crate sorts labels by name. Scripts that search the text rely on the order in which we give them.
        for family in &mut families {
            let Some(names) = label_names.get(family.name()) else { continue };
            for series in family.mut_metric() {
                let mut labels = series.take_label();
                labels.sort_by_key(|label| names.iter().position(|name| name == label.name()));
                series.set_label(labels);
            }
        }
        families.extend(self.histograms.into_values());
        Ok(families)
    }
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn labels_keep_the_order_in_which_they_are_given() {
        let mut families = Families::default();
        families.put("requests_total", "Requests", &[("project", "p".into()), ("name", "n".into())], 2).unwrap();
        let text = TextEncoder.encode_to_string(&families.gather().unwrap()).unwrap();
        assert!(text.ends_with("counter\nlbaasd_requests_total{project=\"p\",name=\"n\"} 2\n"), "{text}");
    }
}
