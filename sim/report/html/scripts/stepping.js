// Where each key of the timeline moves a selection. Each function returns an event's index, or undefined.

/** Return the next mark of `run` after or before `event` that satisfies `predicate`. */
function findNextMark(run, event, direction, predicate = () => true) {
  const marks = run.selectableMarks;
  const next = direction > 0
    ? marks.find((mark) => mark.event > (event ?? -1) && predicate(mark))
    : marks.findLast((mark) => mark.event < (event ?? Infinity) && predicate(mark));
  return next?.event;
}

/** Return the mark nearest in time to `event`, in the next of `lanes` that has any. */
function findMarkInNextLane(run, event, direction, lanes) {
  if (event === undefined) return findNextMark(run, event, 1);
  const getLaneIndex = (lane) => lanes.get(lane)?.index ?? 0;
  const currentIndex = getLaneIndex(run.getLane(event));
  const getLaneDistance = (mark) => (getLaneIndex(mark.lane) - currentIndex) * direction;
  const beyond = run.selectableMarks.filter((mark) => getLaneDistance(mark) > 0);
  const minDistance = beyond.reduce((minimum, mark) => Math.min(minimum, getLaneDistance(mark)), Infinity);
  return findNearestMark(beyond.filter((mark) => getLaneDistance(mark) === minDistance), run, run.events[event].time);
}

/** Return the mark of `other` that is most like `event` of `run`: on the same subject, of the same kind, and near in time. */
function findSimilarMark(run, event, other) {
  const { time = 0, subjects = [], kind, actor } = run.events[event] ?? {};
  const related = other.findBySubjects(subjects);
  const filters = [
    (mark) => related.has(mark.event),
    (mark) => other.events[mark.event].kind === kind,
    (mark) => other.events[mark.event].actor === actor,
  ];
  const narrowMarks = (marks, filter) => (marks.some(filter) ? marks.filter(filter) : marks);
  return findNearestMark(filters.reduce(narrowMarks, other.selectableMarks), other, time);
}

function findNearestMark(marks, run, time) {
  const getTimeDistance = (mark) => Math.abs(run.events[mark.event].time - time);
  return marks.reduce((best, mark) => (getTimeDistance(mark) < getTimeDistance(best) ? mark : best), marks[0])?.event;
}
