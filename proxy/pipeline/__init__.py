"""The stage API. A stage can import every type that it needs from this package."""

from proxy.config.options import Editable, Options, Setting
from proxy.messages.edits import Edit, HideLine, HideThinking, HideTurn, InsertText, SetEffort
from proxy.messages.effort import EffortLevel
from proxy.messages.parts import (
    Image,
    ImageSource,
    Step,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Usage,
    UserText,
)
from proxy.pipeline.exchange import DryRunResult, Exchange, ToolError
from proxy.pipeline.reply import CompletedReply, Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import CallOrigin, Services, SubrequestError
from proxy.pipeline.stage import Capability, Forward, Stage, load_prompts
from proxy.pipeline.target import Target
from proxy.sessions.session import Session
from proxy.sessions.state import StateMap
from proxy.utils.errors import StoreError
from proxy.utils.reasons import Reason, make_reason
from proxy.wire.view import View

__all__ = [
    "CallOrigin",
    "Capability",
    "CompletedReply",
    "DryRunResult",
    "Edit",
    "Editable",
    "EffortLevel",
    "Exchange",
    "Forward",
    "HideLine",
    "HideThinking",
    "HideTurn",
    "Image",
    "ImageSource",
    "InsertText",
    "Options",
    "Reason",
    "Reply",
    "Route",
    "Services",
    "Session",
    "SetEffort",
    "Setting",
    "Stage",
    "StateMap",
    "Step",
    "StoreError",
    "SubrequestError",
    "Target",
    "ToolCall",
    "ToolDefinition",
    "ToolError",
    "ToolResult",
    "Usage",
    "UserText",
    "View",
    "load_prompts",
    "make_reason",
]
