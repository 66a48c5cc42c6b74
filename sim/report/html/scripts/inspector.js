// The details panel. A description has `content`, the events that are `highlighted`, and an `announcement`.

const MAX_EDIT_COUNT = 20;

class Inspector {
  /** `onSelect(run, index, compared)` selects an event, beside the call `compared` if that is given. */
  constructor(sectionTable, onSelect) {
    this.sectionTable = sectionTable;
    this.onSelect = onSelect;
  }

  /** Describe `selection`. `runs` are those with which a call can be compared. */
  describe(selection, runs) {
    const { run, event: index, finding, node, compared } = selection;
    if (finding !== undefined) return this.describeFinding(run, run.findings[finding]);
    if (node !== undefined) return this.describeNode(run, run.nodes[node]);
    const event = run.events[index];
    const announcement = `${run.name}, ${formatTime(event.time)}: ${event.text}`;
    if ("call" in event) return { announcement, ...this.describeCall(run, index, runs, compared) };
    return { announcement, ...("message" in event ? this.describeMessage(run, index) : this.describeOther(run, index)) };
  }

  describeMessage(run, index) {
    const { message } = run.events[index];
    const path = run.getMessagePath(message);
    const published = run.events[run.findFirst(run.byMessage.get(message), "Published") ?? index];
    return {
      highlighted: path,
      content: [
        createHeading(`Message ${message}`, run, published.subjects),
        createPanes(["Path", this.createList(run, path, index)], ["Body", this.sectionTable.createElements(published, "body")]),
      ],
    };
  }

  describeCall(run, index, runs, compared) {
    const { call: startIndex } = run.events[index];
    const call = run.getCall(startIndex);
    const { start, end, indices } = call;
    const effects = run.getCallEffects(indices);
    const { edits, laterCallCount } = run.findEdits(indices);
    const causes = run.getCauses(startIndex).slice(0, 1);
    const messageEvents = run.byMessage.get(run.events[causes[0]]?.message) ?? [];
    const summary = end ? `Took ${formatTime(end.time - start.time)}${start.cost ? ` and ${start.cost}` : ""}: ${end.text}.` : "It never ended.";
    const body = compared ? createComparison(this.sectionTable, [compared, { run, event: startIndex }]) : [
      end !== start && createHint(summary),
      createPanes(...this.createCallPanes(call), (edits.length || start.kind === "CallStarted") && ["File diff", this.createEdits(run, edits, laterCallCount)]),
      createPanes(["Before and after", this.createList(run, [...causes, ...effects], index)]),
    ];
    return {
      highlighted: [...messageEvents, ...causes, ...effects, ...edits],
      content: [createHeading(start.text, run, start.subjects), this.createCallActions(run, startIndex, runs, compared), ...body],
    };
  }

  createCallPanes({ start, end, faults }) {
    if (start.kind === "ServiceRequest") return [["Request and response", createHint("Bodies between services are not recorded.")]];
    const [request, settings, reply] = ["prompt", "settings", "reply"].map((category) => this.sectionTable.createElements(start, category));
    const [requestTitle, replyTitle] = getPaneTitles(start);
    const missing = faults.length ? "A fault answered this attempt, so nothing is recorded." : "The recording does not contain this call.";
    const faultHints = faults.map(({ text }) => createHtml("p", { class: "hint warning" }, text));
    const replyHint = reply.length ? faults.length > 0 && "This is the recorded reply, without the fault." : end && missing;
    return [
      [requestTitle, request.length ? [...request, ...settings] : createHint(missing)],
      [replyTitle, [...faultHints, replyHint && createHint(replyHint), ...reply]],
    ];
  }

  createEdits(run, edits, laterCallCount) {
    if (!edits.length) return createHint("No file edit is linked to this call.");
    return [
      laterCallCount > 0 && createHint(`Applied after ${formatQuantity(laterCallCount, "more model call")}.`),
      ...edits.slice(0, MAX_EDIT_COUNT).flatMap((edit) => this.sectionTable.createElements(run.events[edit], "diff")),
    ];
  }

  /** Return the buttons that lead from the call `index` to its conversation's other turns, and to other runs. */
  createCallActions(run, index, runs, compared) {
    const { previousTurn, nextTurn } = run.events[index];
    const createAction = (label, ...selection) =>
      createHtml("button", { class: "action", "data-action": label, click: () => this.onSelect(...selection) }, label);
    const comparisons = runs.filter((other) => other !== run && other !== compared?.run).map((other) => {
      const event = findMatchingCall(run, index, other);
      return event === undefined
        ? createHtml("span", { class: "hint" }, `No matching call in ${other.name}`)
        : createAction(`Compare with ${other.name}`, run, index, { run: other, event });
    });
    return createHtml("div", { class: "actions" },
      compared && createAction("Close the comparison", run, index),
      previousTurn !== undefined && createAction("← Previous turn", run, previousTurn),
      nextTurn !== undefined && createAction("Next turn →", run, nextTurn),
      previousTurn !== undefined && compared?.run !== run && createAction("Compare with the previous turn", run, index, { run, event: previousTurn }),
      comparisons);
  }

  describeOther(run, index) {
    const event = run.events[index];
    const chain = [...run.getCauses(index).reverse(), ...run.collectEffects([index], () => true)];
    const sections = ["diff", "body"].flatMap((category) => this.sectionTable.createElements(event, category));
    return {
      highlighted: chain,
      content: [
        createHeading(event.text, run, event.subjects),
        createPanes(["Causes and effects", this.createList(run, chain, index)], sections.length > 0 && ["Content", sections]),
      ],
    };
  }

  describeFinding(run, { subject, outcome, lines, omittedCount, reruns }) {
    const tags = { first_problem: ["tag bad", "first problem"], repaired: ["tag good", "repaired"] };
    const items = lines.map(([index, time, text, mark]) =>
      createEventItem(run, index, this.onSelect, { time, text }, mark && createHtml("span", { class: tags[mark][0] }, tags[mark][1])));
    if (omittedCount) items.splice(items.length >> 1, 0, createHtml("li", {}, createHint(`Omitted: ${formatQuantity(omittedCount, "line")}.`)));
    return {
      announcement: `The events of ${subject} are in the details.`,
      highlighted: [...lines.map(([index]) => index), ...run.findBySubjects([subject])],
      content: [createHeading(`${subject} ${outcome}`, run, []), createHtml("ol", {}, items), reruns && createHint(reruns)],
    };
  }

  describeNode(run, { agent, label, state, cost, callCount, events }) {
    const costText = callCount ? `With its descendants: ${formatQuantity(callCount, "model call")}, ${cost}.` : "No model call.";
    return {
      announcement: `The events of ${agent} are in the details.`,
      highlighted: events,
      content: [createHeading(agent, run, label ? [label] : []), createHint(`State: ${state}. ${costText}`), this.createList(run, events)],
    };
  }

  createJournal(runs, query) {
    return [
      !query && createHint("Choose a message, a call or a fault on the timeline, or a finding, to follow it."),
      runs.map((run) => {
        const found = query ? run.search(query) : [...run.events.keys()];
        const size = formatQuantity(found.length, query ? "matching event" : "event");
        const heading = createHtml("h3", {}, `${run.name} `, createHtml("span", { class: "hint" }, size));
        return [heading, createEventList(run, found, this.onSelect, { withSubjects: true })];
      }),
    ];
  }

  createList(run, indices, current) {
    return createEventList(run, indices, this.onSelect, { current });
  }
}

const createHint = (text) => createHtml("p", { class: "hint" }, text);

function createHeading(title, run, subjects) {
  const suffix = subjects.length ? `, about ${truncateText(subjects.join(", "), 160)}` : "";
  return createHtml("h3", {}, `${title} `, createHtml("span", { class: "hint" }, `in ${run.name}${suffix}`));
}

function createPanes(...parts) {
  const createPane = ([title, content]) => createHtml("div", {}, createHtml("h4", {}, title), content);
  return createHtml("div", { class: "panes" }, parts.filter(Boolean).map(createPane));
}
