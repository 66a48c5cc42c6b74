// One run's journal, with indexes for the page's queries. An event is identified by its index.

const MAX_CAUSE_COUNT = 12;
const MAX_TOOL_LOOP_LENGTH = 1000;
const CALL_END_KINDS = ["CallFinished", "OutsideCall", "ServiceResponse"];

class Run {
  constructor(block, name, { marks, nodes, ...rest }) {
    Object.assign(this, rest, { block, name });
    this.marks = marks.map(([shape, event, lane, start, end, fromLane, row, label]) => (
      { shape, event, lane, start, end, fromLane, row, label }
    ));
    this.end = this.events.at(-1)?.time ?? 0;
    this.markByEvent = new Map();
    for (const mark of this.marks) if (!SHAPES[mark.shape].isAuxiliary) this.markByEvent.set(mark.event, mark);
    this.selectableMarks = [...this.markByEvent.values()];
    this.nodes = [];
    for (const [parentIndex, agent, label, state, hasFailed, incidents, cost, callCount, events] of nodes) {
      const parent = this.nodes[parentIndex];
      this.nodes.push({ index: this.nodes.length, parent, children: [], agent, label, state, hasFailed, incidents, cost, callCount, events });
      parent?.children.push(this.nodes.at(-1));
    }

    this.effects = new Map();
    this.bySubject = new Map();
    this.byMessage = new Map();
    this.byCall = new Map();
    this.callsByName = new Map();
    this.copies = new Map();
    this.events.forEach((event, index) => {
      event.subjects ??= [];
      event.sections ??= [];
      for (const subject of event.subjects) appendToGroup(this.bySubject, subject, index);
      if ("cause" in event) appendToGroup(this.effects, event.cause, index);
      if ("message" in event) appendToGroup(this.byMessage, event.message, index);
      if ("call" in event) appendToGroup(this.byCall, event.call, index);
      if (event.call === index) appendToGroup(this.callsByName, event.name, index);
      if ("previousTurn" in event) this.events[event.previousTurn].nextTurn ??= index;
      if ("original" in event) {
        appendToGroup(this.copies, event.original, event.message);
        appendToGroup(this.copies, event.message, event.original);
      }
    });
  }

  /** Return the first of `indices` whose event is a `kind`. */
  findFirst(indices, kind) {
    return indices?.find((index) => this.events[index].kind === kind);
  }

  /** Return the `start`, `end` and `faults` of the call that starts at `index`, and the `indices` of its events. */
  getCall(index) {
    const indices = this.byCall.get(index);
    const events = indices.map((each) => this.events[each]);
    const end = events.find(({ kind }) => CALL_END_KINDS.includes(kind));
    return { start: events[0], end, faults: events.filter(({ kind }) => kind === "FaultInjected"), indices };
  }

  /** Return the mark of event `index`. The end of a call has the mark of its start. */
  getMark(index) {
    return this.markByEvent.get(index) ?? this.markByEvent.get(this.events[index]?.call);
  }

  getLane(index) {
    return this.getMark(index)?.lane ?? this.events[index].actor;
  }

  /** Return the causes of event `index`, nearest first. */
  getCauses(index) {
    const causes = [];
    for (let cause = this.events[index].cause; cause !== undefined && causes.length < MAX_CAUSE_COUNT; ) {
      causes.push(cause);
      cause = this.events[cause].cause;
    }
    return causes;
  }

  /** Return `indices` and their transitive effects that `shouldFollow` accepts, in journal order. */
  collectEffects(indices, shouldFollow) {
    const found = new Set(indices);
    for (const index of found) {
      for (const effect of this.effects.get(index) ?? []) if (shouldFollow(this.events[effect])) found.add(effect);
    }
    return [...found].sort((a, b) => a - b);
  }

  /** Return the events of `message` and of its copies and corrections, with their causes and effects. */
  getMessagePath(message) {
    const relatedMessages = new Set([message]);
    for (const member of relatedMessages) for (const copy of this.copies.get(member) ?? []) relatedMessages.add(copy);
    const messageEvents = [...relatedMessages].flatMap((member) => this.byMessage.get(member) ?? []);
    const subjects = new Set(messageEvents.flatMap((index) => this.events[index].subjects));
    // A task's cause is its latest delivery even after it has started other work.
    const isRelated = (event) =>
      !subjects.size || !event.subjects.length || event.subjects.some((subject) => subjects.has(subject));
    const path = new Set(this.collectEffects(messageEvents, isRelated));
    for (const index of messageEvents) {
      if (this.events[index].kind !== "Published") continue;
      for (const cause of this.getCauses(index)) {
        if (this.events[cause].kind === "AgentStarted" || !isRelated(this.events[cause])) break;
        path.add(cause);
      }
    }
    return [...path].sort((a, b) => a - b);
  }

  /** Return a call's events `indices`, and their effects up to the next model call. */
  getCallEffects(indices) {
    return this.collectEffects(indices, (event) => event.kind !== "CallStarted");
  }

  /**
   * Return the first file edits that result from the call whose events are `indices`, and the number of later calls
   * before them. A tool loop may apply an edit only at its end, so the search continues until a final reply.
   */
  findEdits(indices) {
    const { actor } = this.events[indices[0]];
    for (let laterCallCount = 0; indices && laterCallCount <= MAX_TOOL_LOOP_LENGTH; laterCallCount++) {
      const effects = this.getCallEffects(indices);
      const edits = effects.filter((index) => this.events[index].kind === "FileEdited");
      if (edits.length) return { edits, laterCallCount };
      if (indices.some((index) => this.events[index].isFinalReply)) break;
      const isSameTask = (event) => event.actor === actor && event.kind !== "Delivered";
      const nextCall = this.collectEffects(indices, (event) => isSameTask(event) && event.kind !== "CallStarted")
        .flatMap((index) => this.effects.get(index) ?? [])
        .map((index) => this.events[index])
        .find((event) => isSameTask(event) && event.kind === "CallStarted");
      indices = this.byCall.get(nextCall?.call);
    }
    return { edits: [], laterCallCount: 0 };
  }

  findBySubjects(subjects) {
    return new Set(subjects.flatMap((subject) => this.bySubject.get(subject) ?? []));
  }

  search(query) {
    this.searchTexts ??= this.events.map((event) => `${event.text} ${event.subjects.join(" ")}`.toLowerCase());
    const terms = query.toLowerCase().split(/\s+/);
    return [...this.searchTexts.keys()].filter((index) => terms.every((term) => this.searchTexts[index].includes(term)));
  }
}
