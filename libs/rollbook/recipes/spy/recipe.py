"""A step of SpyRL: play games, reward both roles, and train the one whose phase it is."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from rollbook.events import SOLVER, round_id
from rollbook.recipes.recipe import Recipe, Row
from rollbook.recipes.round import Batch, Credit, Play, Round, Score, together
from rollbook.recipes.spy import rewards
from rollbook.recipes.spy.game import CIVILIAN, SPY, Game, play_game
from rollbook.recipes.spy.phases import DETECTION, JOINT, PERFORMING, Phase, vote_shares
from rollbook.recipes.spy.settings import SpySettings
from rollbook.recipes.spy.tasks import find_task
from rollbook.v1.events_pb2 import Event
from rollbook.v1.spy_pb2 import PhaseChanged


@dataclass(frozen=True)
class Memory:
    baselines: dict[str, float]
    """The spy's and the civilians'."""
    phase: Phase


class SpyRL(Recipe[SpySettings, Memory]):
    settings_type = SpySettings
    memory_type = Memory
    input_settings = ("documents", "text_field", "document_chars", "generated_documents")

    @classmethod
    def workers(cls, settings: SpySettings) -> tuple[str, ...]:
        return (SOLVER,)

    @classmethod
    def read_inputs(cls, settings: SpySettings) -> dict[str, list[Row]]:
        from rollbook.recipes.spy.inputs import load_documents

        find_task(settings.task)  # A wrong name is refused before the run starts.
        return {"documents": load_documents(settings)}

    def first_memory(self) -> Memory:
        return Memory({SPY: 0.0, CIVILIAN: 0.0}, Phase())

    def decide(self, round: Round, memory: Memory) -> Play[Batch]:
        settings = self.settings
        phase = memory.phase.name if settings.alternate else JOINT
        if settings.alternate:
            _announce(round, memory.phase)
        documents = [row for _, row in round.deal(settings.batch, self.inputs)] * settings.games_per_document
        games = yield from together(
            play_game(round, f"game/{index}", document, phase, settings)
            for index, document in enumerate(documents)
        )
        # The resting role is rewarded too, for the record and the baselines, but stays out of the batch.
        detectors = [credit for game in games for credit in self._reward_detectors(round, game)]
        performers = [credit for game in games for credit in self._reward_performers(round, game, memory)]
        credits = {DETECTION: detectors, PERFORMING: performers, JOINT: detectors + performers}[phase]
        return Batch(credits, _metrics(games, phase, memory), mean_over="rollouts")

    def evolve(self, memory: Memory, events: Iterable[Event]) -> Memory:
        earned: dict[str, list[float]] = {SPY: [], CIVILIAN: []}
        trained, votes = "", []
        for event in events:
            if event.HasField("game_dealt"):
                trained = event.game_dealt.phase
            elif event.HasField("vote_cast"):
                votes.append(event.vote_cast)
            elif event.reward_assigned.group in earned:
                earned[event.reward_assigned.group].append(event.reward_assigned.reward)
        baselines = {
            role: rewards.next_baseline(b, earned[role], self.settings.alpha)
            for role, b in memory.baselines.items()
        }
        return Memory(baselines, memory.phase.after(trained, votes, self.settings))

    def _reward_detectors(self, round: Round, game: Game) -> list[Credit]:
        spy, scores = game.dealt.game_dealt.spy, []
        for vote in game.votes:
            suspect = vote.cast.vote_cast.suspect
            reward, terms = rewards.detection_reward(suspect, spy), {"suspect": suspect, "spy": spy}
            scores.append(Score(vote.rollout, reward, rewards.DETECTION_RULE, terms, [vote.cast.id]))
        return round.reward(game.dealt.id, scores)

    def _reward_performers(self, round: Round, game: Game, memory: Memory) -> list[Credit]:
        if not game.whole:  # A failed vote is no abstention, so these performances stay unscored.
            return []
        settings, spy = self.settings, game.dealt.game_dealt.spy
        earned = rewards.performing_rewards(
            game.tally(settings.vote_samples), spy, settings.beta, settings.lambda_
        )
        causes = [vote.cast.id for vote in game.votes]
        credits = []
        for seat, rollout in game.performances.items():
            role, rule = (SPY, rewards.SPY_RULE) if seat == spy else (CIVILIAN, rewards.CIVILIAN_RULE)
            reward, terms = earned[seat]
            baseline = rewards.role_baseline(memory.baselines[role] if settings.role_baselines else 0.0)
            credits += round.reward(role, [Score(rollout, reward, rule, terms, causes)], baseline)
        return credits


def _announce(round: Round, phase: Phase) -> None:
    if phase.switch:
        rates = phase.rates
        change = PhaseChanged(
            phase=phase.name, accuracy=rates.accuracy, abstention=rates.abstention, **asdict(phase.switch)
        )
        round.record(f"{round.number}/phase", change, [round_id(round.number)])


def _metrics(games: list[Game], phase: str, memory: Memory) -> dict[str, float]:
    shares = vote_shares([vote.cast.vote_cast for game in games for vote in game.votes])
    names = {"spy": "detection_rate", "abstained": "abstention_rate", "invalid": "invalid_rate"}
    return {
        **{names[outcome]: share for outcome, share in shares.items()},
        **{f"baseline/{role}": b for role, b in memory.baselines.items()},
        "trains/detection": phase != PERFORMING,
        "trains/performing": phase != DETECTION,
        "games": len(games),
        "unscored_games": sum(not game.whole for game in games),
        "cut_documents": sum(game.dealt.game_dealt.cut_chars > 0 for game in games),
    }
