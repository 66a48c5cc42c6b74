// The rows of the timeline: one for each agent, service and external host.

const LANE_HEIGHT = 38;
const ROW_HEIGHT = BAR_HEIGHT + 3;
const MAX_ROW_COUNT = 8;
const LANE_FONT = "12.5px";

/** Return the lanes of `runs` in order of first activity, so that most messages point downward. Hosts come last. */
function buildLanes(runs) {
  const firstTimes = new Map();
  const rows = new Map();
  const hosts = new Set(runs.flatMap((run) => run.hosts));
  const recordFirstTime = (name, time) => firstTimes.set(name, Math.min(time, firstTimes.get(name) ?? Infinity));
  for (const run of runs) for (const mark of run.marks) if (mark.fromLane) recordFirstTime(mark.fromLane, mark.start);
  for (const run of runs) {
    for (const mark of run.marks) {
      recordFirstTime(mark.lane, mark.shape === "note" ? run.end : mark.fromLane ? mark.end : mark.start);
      rows.set(mark.lane, clamp(mark.row + 1, rows.get(mark.lane) ?? 1, MAX_ROW_COUNT));
    }
    for (const agent of run.agents) recordFirstTime(agent, Number.MAX_VALUE);
    if (firstTimes.has(run.busLane)) firstTimes.set(run.busLane, 0);
  }
  const names = [...firstTimes.keys()].sort((a, b) => hosts.has(a) - hosts.has(b) || firstTimes.get(a) - firstTimes.get(b));
  let bottom = 0;
  return new Map(names.map((name, index) => {
    const top = bottom;
    bottom += LANE_HEIGHT + ((rows.get(name) ?? 1) - 1) * ROW_HEIGHT;
    return [name, { name, index, top, bottom, middle: top + LANE_HEIGHT / 2 + 0.5, isHost: hosts.has(name) }];
  }));
}

/** Return `name` truncated to `width` pixels. Of a path such as "worker/billing", the last segment is kept. */
function fitLaneName(name, width) {
  return fitText(measureText(name, LANE_FONT) > width ? name.replace(/.*\/(?=.)/, "…/") : name, LANE_FONT, width);
}
