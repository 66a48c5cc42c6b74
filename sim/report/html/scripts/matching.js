// Finds the call in another run that corresponds to a given one.

const hasSameSubjects = (left, right) => left.subjects.join("\n") === right.subjects.join("\n");
const hasCommonSubject = (left, right) => left.subjects.some((subject) => right.subjects.includes(subject));

/** From the strictest. Each applies to calls of one role or tool. */
const MATCH_RULES = [
  (left, right) => left.actor === right.actor && hasSameSubjects(left, right) && left.prompt === right.prompt,
  (left, right) => left.actor === right.actor && hasSameSubjects(left, right),
  (left, right) => left.actor === right.actor && hasCommonSubject(left, right),
  hasCommonSubject,
  (left, right) => left.prompt !== undefined && left.prompt === right.prompt,
];

/** Return the call in `other` that matches the call `index` of `run`. The nth of equal candidates matches the nth. */
function findMatchingCall(run, index, other) {
  const call = run.events[index];
  const listCandidates = (source, rule) => (source.callsByName.get(call.name) ?? []).filter((each) => rule(call, source.events[each]));
  for (const rule of MATCH_RULES) {
    const candidates = listCandidates(other, rule);
    if (candidates.length) return candidates[clamp(listCandidates(run, rule).indexOf(index), 0, candidates.length - 1)];
  }
  // A variant may give an agent's work on a subject to another role.
  const isSameWork = (event) => event.kind === call.kind && event.actor === call.actor && hasCommonSubject(call, event);
  return call.kind === "CallStarted" ? other.byCall.keys().find((each) => isSameWork(other.events[each])) : undefined;
}
