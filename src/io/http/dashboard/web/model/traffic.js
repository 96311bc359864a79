// Turns a load balancer's counters into rates. lbaasd keeps no series, so they start when the page opens.

const KEPT_SECONDS = 300;

/** Counters move in steps, at most this far apart. Only a longer stillness means that there is no traffic. */
const LONGEST_STEP_SECONDS = 10;

/** @typedef {{ time: number, stats: Api.Statistics }} Reading The time is in seconds. */

export class TrafficHistory {
  /** @type {Reading[]} */
  #readings = [];

  /**
   * The readings at which a counter had moved.
   * @type {Reading[]}
   */
  #steps = [];

  /** @param {Api.Statistics} stats */
  record(stats) {
    const reading = { time: Date.now() / 1000, stats };
    const last = this.#steps.at(-1);
    const isStep = !last || reading.time - last.time > LONGEST_STEP_SECONDS || counters(stats) !== counters(last.stats);
    if (isStep) this.#steps.push(reading);
    this.#readings.push(reading);
    this.#readings = this.#readings.filter(({ time }) => reading.time - time < KEPT_SECONDS);
    this.#steps = this.#steps.filter(({ time }) => reading.time - time < KEPT_SECONDS + 3 * LONGEST_STEP_SECONDS);
  }

  span() {
    return { start: this.#readings[0]?.time ?? 0, end: this.#readings.at(-1)?.time ?? 0 };
  }

  /** @param {(stats: Api.Statistics) => number} gauge */
  level(gauge) {
    return this.#readings.map(({ time, stats }) => ({ time, value: gauge(stats) }));
  }

  /**
   * How much a counter rises in a second.
   * @param {(stats: Api.Statistics) => number} counter
   */
  rate(counter) {
    return this.#windows().map(({ from, to, seconds }) => {
      const rise = Math.max(0, counter(to.stats) - counter(from.stats));
      return { time: to.time, value: rise / seconds };
    });
  }

  /** @param {(histogram: Api.LatencyHistogram) => number} measure */
  latency(measure) {
    return this.#windows().map(({ from, to }) => {
      const histogram = to.stats.latency && subtract(to.stats.latency, from.stats.latency);
      return { time: to.time, value: histogram && histogram.count > 0 ? measure(histogram) : null };
    });
  }

  /** Each goes from step to step over several steps, so that neither they nor our polling show as spikes. */
  #windows() {
    const steps = this.#steps;
    const windows = steps.slice(1).map((to, index) => {
      const from = steps.findLast((step) => to.time - step.time >= LONGEST_STEP_SECONDS) ?? steps[Math.min(index, 1)];
      const elapsed = to.time - from.time;
      // The first reading is of an unknown age, so it is no measure of time.
      const seconds = from === steps[0] ? Math.max(LONGEST_STEP_SECONDS, elapsed) : elapsed;
      return { from, to, seconds };
    });
    // That makes the first rate too low, so it gives way as soon as steady traffic has been measured.
    const isSteady = steps.length > 2 && steps[2].time - steps[1].time <= LONGEST_STEP_SECONDS;
    return isSteady ? windows.slice(1) : windows;
  }
}

/** @param {Api.Statistics} stats */
function counters(stats) {
  return [stats.total_connections, stats.bytes_in, stats.bytes_out, stats.request_errors, responses(stats)].join();
}

/** @param {Api.Statistics} stats */
export function responses(stats) {
  return Object.values(stats.responses ?? {}).reduce((sum, count) => sum + count, 0);
}

/**
 * @param {Api.LatencyHistogram} later
 * @param {Api.LatencyHistogram | undefined} earlier
 * @returns {Api.LatencyHistogram}
 */
function subtract(later, earlier) {
  if (!earlier) return later;
  return {
    count: later.count - earlier.count,
    total_ms: later.total_ms - earlier.total_ms,
    buckets: later.buckets.map((bucket, index) => ({ ...bucket, count: bucket.count - earlier.buckets[index].count })),
  };
}

/** @param {Api.LatencyHistogram} histogram */
export function mean(histogram) {
  return histogram.total_ms / histogram.count;
}

/**
 * Estimated as Prometheus does: evenly spread within its bucket, and at most the last bucket's bound.
 * @param {Api.LatencyHistogram} histogram
 */
export function percentile95(histogram) {
  const rank = 0.95 * histogram.count;
  let below = { le_ms: 0, count: 0 };
  for (const bucket of histogram.buckets) {
    if (bucket.count >= rank) {
      const share = (rank - below.count) / (bucket.count - below.count);
      return below.le_ms + share * (bucket.le_ms - below.le_ms);
    }
    below = bucket;
  }
  return below.le_ms;
}
