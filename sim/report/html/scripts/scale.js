// Virtual time as a position from 0 to 1, common to all visible runs.

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
const ROUND_STEPS = [
  ...[10000, 1000, 100, 50, 10, 5, 1].map((days) => days * 86400),
  ...[12, 6, 1].map((hours) => hours * 3600),
  ...[30, 10, 5, 1].map((minutes) => minutes * 60),
  ...[30, 10, 5, 1, 0.5, 0.1, 0.05, 0.01, 0.005, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9],
];

class Scale {
  /** If `isNonlinear`, half the width is proportional to time, and half is divided equally among event times. */
  constructor(runs, isNonlinear) {
    const end = runs.reduce((latest, run) => Math.max(latest, run.end), 0) || 1e-3;
    const eventTimes = new Set([0, end]);
    if (isNonlinear) for (const run of runs) for (const mark of run.marks) eventTimes.add(mark.start).add(mark.end);
    this.times = Float64Array.from(eventTimes).sort();
    this.positions = this.times.map((time, rank) => (time / end + rank / (eventTimes.size - 1)) / 2);
  }

  getPosition(time) {
    return interpolate(this.times, this.positions, time);
  }

  getTime(position) {
    return interpolate(this.positions, this.times, position);
  }

  /** Return a labelled tick at the roundest time in each of `binCount` equal bins between `from` and `to`. */
  computeTicks(from, to, binCount) {
    const ticks = [];
    const width = (to - from) / binCount;
    for (let bin = 0; bin < binCount; bin++) {
      const previous = ticks.at(-1)?.position ?? -Infinity;
      const start = Math.max(from + bin * width, previous + width * 0.6, 0);
      const [low, high] = [this.getTime(start), this.getTime(from + (bin + 1) * width)];
      const step = ROUND_STEPS.find((size) => Math.ceil(low / size) * size < high);
      const time = Math.ceil(low / step) * step;
      if (step) ticks.push({ position: this.getPosition(time), label: formatTick(time, step) });
    }
    return ticks;
  }
}

function interpolate(inputs, outputs, input) {
  const after = clamp(bisect(inputs.length, (index) => inputs[index] >= input), 1, inputs.length - 1);
  const fraction = (input - inputs[after - 1]) / (inputs[after] - inputs[after - 1]);
  return outputs[after - 1] + fraction * (outputs[after] - outputs[after - 1]);
}

function formatTick(time, step) {
  if (time === 0) return "0";
  const [size, unit] = time < 1 ? [1e-3, "ms"] : UNITS.find(([seconds]) => step >= seconds) ?? UNITS.at(-1);
  return `${(time / size).toLocaleString("en", { maximumFractionDigits: 9 })} ${unit}`;
}
