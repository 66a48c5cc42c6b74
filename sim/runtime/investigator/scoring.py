"""Runs the investigator, and compares its diagnoses with the journal."""

from collections.abc import Mapping, Sequence
from typing import get_args

from sim.analysis.incidents import IncidentIndex
from sim.analysis.recoveries import MODEL_PROBLEMS
from sim.faults.kinds import ProviderFault
from sim.journal.context import Actor, current_actor
from sim.journal.events import Event, Verdict
from sim.llm.ask import ModelError
from sim.runtime.investigator.diagnosis import Cause, Diagnosis, InvestigatorReply, respond_as_investigator
from sim.runtime.investigator.logs import build_task
from sim.runtime.run import Run
from sim.scenario.spec import Investigator

_CAUSES = {cause: cause for cause in get_args(Cause)} | dict.fromkeys(
    (*MODEL_PROBLEMS, *(kind.__struct_config__.tag for kind in ProviderFault.__subclasses__())), "model_error"
)


async def investigate(run: Run, settings: Investigator) -> None:
    """Show the logs of `run` that `settings` selects to the investigator role, and journal its scores."""
    current_actor.set(Actor("investigator"))
    run.about()
    journal = list(run.events)
    task, subjects = build_task(journal, settings)
    try:
        reply = await run.ask("investigator", task, InvestigatorReply, respond_as_investigator)
    except ModelError:
        run.metric("investigator_answered", 0)  # no other scores: a missing reply has no false alarms
    else:
        run.metric("investigator_answered", 1)
        by_item = {diagnosis.item: diagnosis for diagnosis in reply.diagnoses}
        diagnoses = {subject: by_item.get(item) for item, subject in enumerate(subjects, 1)}
        _score_diagnoses(run, journal, diagnoses)
    run.metric("investigator_tokens", (await run.tokens())["investigator"])


def _score_diagnoses(run: Run, journal: Sequence[Event], diagnoses: Mapping[str, Diagnosis | None]) -> None:
    index = IncidentIndex(journal)
    successful = {event.subjects[0] for event in journal if type(event) is Verdict and event.ok}
    matches, false_alarms, called_handled = [], [], []
    for subject, diagnosis in diagnoses.items():
        incidents = index.incidents.get(subject)
        expected = _CAUSES.get(incidents[0].kind, "other") if incidents else "none"
        actual = diagnosis.first_problem if diagnosis else "none"
        if incidents:
            matches.append(actual == expected)
        else:
            false_alarms.append(actual != "none")
        if subject in index.resolutions and subject not in successful:
            called_handled.append(bool(diagnosis and diagnosis.handled))
        if actual != expected:
            run.note("investigator_erred", subject=subject, said=actual, truth=expected)
    run.metric("first_problems_named", sum(matches), out_of=len(matches))
    run.metric("first_problems_missed", matches.count(False))
    run.metric("false_alarms", sum(false_alarms), out_of=len(false_alarms))
    run.metric("losses_called_handled", sum(called_handled), out_of=len(called_handled))
