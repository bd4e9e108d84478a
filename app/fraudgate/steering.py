"""Putting a scorer under the policy and the lists that are in force."""

from fraudgate import logs
from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.loading import Loaded, PolicyText, load_policy
from fraudgate.decisions.policy_file import version_of
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import PolicyError
from fraudgate.ledger import Configuration, Ledger
from fraudgate.settings import Settings


def pinned_policy(settings: Settings) -> PolicyText | None:
    return PolicyText.read(settings.policy) if settings.policy else None


def policy_in_force(ledger: Ledger | None, pinned: PolicyText | None, *, as_served: bool = False) -> PolicyText:
    """`as_served` is for a command that runs without the service's own FRAUDGATE_POLICY."""
    if pinned or ledger is None:
        return pinned or PolicyText()
    text = (as_served and ledger.changes.latest("pinned_policy")) or ledger.changes.latest("policy")
    return PolicyText(text, f"The ledger's policy {version_of(text)}")


def steered(scorer: Scorer, ledger: Ledger | None, source: PolicyText, *, strict: bool = False) -> Scorer:
    """It raises PolicyError if the bundle lacks something that a live rule needs."""
    try:
        return scorer.under(source, ledger.side_for(Configuration.of(scorer.bundle)) if ledger else None, strict=strict)
    except PolicyError as error:
        raise PolicyError(f"Bundle {scorer.bundle.version} cannot decide under this policy. {error}") from None


class Steering:
    """Follows the ledger's changes for one scorer."""

    def __init__(self, scorer: Scorer, ledger: Ledger | None, pinned: PolicyText | None) -> None:
        self._plain, self._ledger, self._pinned = scorer, ledger, pinned
        self._change = ledger.changes.newest() if ledger else 0
        self._source = policy_in_force(ledger, pinned)
        self.scorer = steered(scorer, ledger, self._source) if ledger or pinned else scorer
        self.problem: str | None = None
        """Why the latest policy is not the one in use."""

    def refresh(self) -> None:
        """If the latest policy does not fit this bundle, as on a replica that has another, the one before stays."""
        if self._ledger is None or (change := self._ledger.changes.newest()) == self._change:
            return
        source, lists = policy_in_force(self._ledger, self._pinned), self._ledger.lists.current()
        if source != self._source or (lists.entries and not self.scorer.policy.rulebook):
            try:
                self.scorer, self.problem = steered(self._plain, self._ledger, source), None
            except PolicyError as error:
                self.problem = str(error)
                logs.error("policy_rejected", f"The policy before it still decides. {error}")
                self.scorer = steered(self._plain, self._ledger, PolicyText(self.scorer.policy_text))
        self._change, self._source = change, source


def serving(ledger: Ledger, settings: Settings) -> Configuration:
    """The bundle that a command's policy is for: the one that is named, or else the one that uses the ledger."""
    found = None if settings.model else ledger.configurations.serving()
    return found or Configuration.of(Bundle.read(settings.model))


def load_for(
    ledger: Ledger, target: Configuration, source: PolicyText, costs: Costs, *, strict: bool = False
) -> Loaded:
    """A policy for a bundle of which the ledger's description is all that is at hand."""
    schema = target.input_schema.having(extras=())
    return load_policy(source, schema, target.guards, costs, ledger.side_for(target), strict=strict)
