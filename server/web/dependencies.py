"""What a handler can have injected, by the name and type of its parameter."""

from litestar.di import NamedDependency
from litestar.params import SkipValidation

from interlock.server.core import Core
from interlock.server.workspaces.live import LiveWorkspaces
from interlock.state.base.caller import Caller

TheCore = NamedDependency[SkipValidation[Core]]

TheCaller = NamedDependency[SkipValidation[Caller]]

TheLiveWorkspaces = NamedDependency[SkipValidation[LiveWorkspaces]]
