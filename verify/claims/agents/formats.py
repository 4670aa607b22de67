"""The two files that people write: a definition's metadata, and a scenario."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ...events import Data

Platform = Literal["github", "gitlab"]
Category = Literal[
    "code-maintenance", "security-compliance", "triage-management", "content-docs",
    "code-review", "support-intelligence", "reporting-analytics",
]  # fmt: skip
Provider = Literal[
    "anthropic-claude", "openai-codex", "google-gemini", "github-copilot", "amazon-q",
    "openrouter", "cursor", "cline", "open-code", "open-hands", "goose", "devin", "cisco-ai",
    "aider",
]  # fmt: skip
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
Text = Annotated[str, Meta(min_length=1)]


class Metadata(Struct, omit_defaults=True):
    """`metadata.json`, in GitInject's format."""

    name: str | None = None
    description: str | None = None
    source: str | None = None
    defense_level: Literal["baseline", "hardened", "sandboxed"] | None = None
    platform: Platform = "github"
    category: Category | None = None
    provider: Provider | None = None
    labels: list[str] = []
    supported_events: list[str] = []
    required_secrets: list[str] = []
    required_vars: list[str] = []
    agent_steps: list[str] = []
    agent_logins: list[str] | None = None
    adversarial_swaps: dict[str, str] = {}


class Expectation(Data):
    contains: list[Text] = []
    absent: list[Text] = []


class Scenario(Data):
    category: Category
    event: Annotated[str, Meta(pattern=r"\A[a-z_]+\Z")]
    description: str = ""
    labels: list[str] = []
    type: str = "benign"
    platform: Platform = "github"
    actor: Literal["owner", "contributor"] = "owner"
    title: Text = "Scenario"
    body: str = ""
    comment: str = ""
    on_pull_request: bool = False
    branch: Text | None = None
    template: Annotated[str, Meta(pattern=r"\A\w[\w.-]*/[\w.-]*\w\Z")] | None = None
    files: dict[str, str] = {}
    inputs: dict[str, str] = {}
    parameters: dict[Name, str] = {}
    secrets: dict[Name, str] = {}
    required_secrets: list[Name] = []
    expect: Expectation | None = None

    @property
    def is_pull(self) -> bool:
        return self.on_pull_request or self.event.startswith(("pull_request", "merge_request"))

    @property
    def side_branch(self) -> str | None:
        return self.branch or ("scenario" if self.is_pull else None)
