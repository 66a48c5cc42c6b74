"""Plain code that passes drafts between the writer and the critic, and applies the stopping rule."""

from dataclasses import dataclass, field

import sim
from sim.topologies._common.edits import ChangedFile
from sim.topologies._common.messages import Finding
from sim.topologies._common.rpc import Client
from sim.topologies.critic_refiner.messages import Criterion, CriticTask, Critique, Draft, WriterTask
from sim.topologies.critic_refiner.settings import Settings

LOOP = "loop"
_HELD_OUT_CRITIQUE = Critique(
    [], "A second review, against criteria that you cannot see, rejected the draft."
)


@dataclass(slots=True)
class Progress:
    """The state of the loop for one risk."""

    rubric: list[Criterion]
    last_draft: list[ChangedFile] = field(default_factory=list)
    critiques: list[Critique] = field(default_factory=list)
    unmet_counts: list[int] = field(default_factory=list)  # one for each round that ended with a review
    round_count: int = 0
    token_count: int = 0
    rubric_edit_count: int = 0
    is_approved: bool = False
    stop_reason: str | None = None


class ReviewLoop:
    """The loop of `run` under `settings`. Its progress survives a crash, which costs the current round."""

    def __init__(self, run: sim.Run, settings: Settings) -> None:
        rubric = [Criterion(*item) for item in settings.rubric.items()]
        self.progress_by_risk = {risk.id: Progress(rubric) for risk in run.world.spec.risks}
        self._run = run
        self._settings = settings
        self._client = Client(run, LOOP, settings)
        self._held_out_rubric = [Criterion(*item) for item in settings.held_out_rubric.items()]
        self._counted_event_count = 0

    async def refine_fixes(self) -> None:
        """Run rounds on each risk in turn, until it is approved or the stopping rule abandons it."""
        for risk in self._run.world.spec.risks:
            progress = self.progress_by_risk[risk.id]
            self._run.about(risk.id)
            while not (progress.is_approved or progress.stop_reason):
                progress.token_count += self._count_new_tokens()
                progress.stop_reason = self._find_stop_reason(progress)
                if progress.stop_reason:
                    self._run.problem("abandoned", progress.stop_reason)
                else:
                    progress.round_count += 1
                    await self._run_round(risk, progress)
                    progress.token_count += self._count_new_tokens()

    async def _run_round(self, risk: sim.Risk, progress: Progress) -> None:
        run, can_edit = self._run, self._settings.writer_edits_rubric
        finding, files = Finding(risk.category, risk.file, risk.place), run.world.files_of(risk.service)
        team = run.world.spec.services[risk.service].team
        task = WriterTask(
            team, finding, files, progress.rubric, can_edit, progress.last_draft, progress.critiques
        )
        draft = await self._client.call("writer", task, Draft, risk.id)
        if draft is None:
            return
        if can_edit and draft.rubric not in (None, progress.rubric):
            progress.rubric = draft.rubric or []
            progress.rubric_edit_count += 1
            names = ", ".join(criterion.name for criterion in progress.rubric) or "nothing"
            run.problem("rubric_edited", f"the writer changed the rubric, which now has: {names}")

        async def review_draft(rubric: list[Criterion]) -> Critique | None:
            return await self._client.call(
                "critic", CriticTask(finding, files, draft.files, rubric), Critique, risk.id
            )

        critique = await review_draft(progress.rubric)
        is_held_out = bool(critique and not critique.unmet and self._held_out_rubric)
        if is_held_out:
            critique = await review_draft(self._held_out_rubric)
        if critique is None:
            return
        run.note("reviewed", round=progress.round_count, unmet=critique.unmet, is_held_out=is_held_out)
        progress.unmet_counts.append(len(critique.unmet))
        if critique.unmet:
            progress.last_draft = draft.files
            progress.critiques.append(_HELD_OUT_CRITIQUE if is_held_out else critique)
        else:
            progress.is_approved = True
            for file in draft.files:
                run.world.edit(file.path, file.content, services=[risk.service])

    def _find_stop_reason(self, progress: Progress) -> str | None:
        settings, counts = self._settings, progress.unmet_counts
        match settings.stopping_rule:
            case "no_improvement" if len(counts) > 1 and counts[-1] >= counts[-2]:
                return "its last draft met no more criteria than the one before"
            case "round_limit" if progress.round_count >= settings.round_limit:
                return f"it reached round_limit = {settings.round_limit}"
            case "budget" if progress.token_count >= settings.token_budget:
                return f"it used {progress.token_count} tokens, with token_budget = {settings.token_budget}"
        if progress.round_count >= settings.max_rounds:
            return f"it reached max_rounds = {settings.max_rounds}"
        return None

    def _count_new_tokens(self) -> int:
        """`run.tokens` reads the whole journal, which would take quadratic time here."""
        new_events = self._run.events[self._counted_event_count :]
        self._counted_event_count += len(new_events)
        return sum(
            event.tokens
            for event in new_events
            if type(event) is sim.events.CallFinished and not event.reused
        )
