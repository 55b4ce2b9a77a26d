"""The core's state keys whose value types this layer can import. The others are defined beside their types.

Every name starts with `gearbox.`, which `Session.shelf` cannot reach.
"""

from proxy.sessions.settings import SessionSettings
from proxy.sessions.state import StateKey

SETTINGS = StateKey("gearbox.settings", SessionSettings)
"""One value, under the key ""."""
ANCESTORS = StateKey("gearbox.ancestors", str)
"""Session IDs: `parent`, `root` for the first session that had this session's history, and `delegator` for
the session that started this subagent."""
CAPTIONS = StateKey("gearbox.captions", str)
"""The text that represents each image and document, by digest."""
IMAGE_DIGESTS = StateKey("gearbox.image_digests", bool)
"""The images that the session has sent, so that their stored copies can be deleted with it."""
EFFORTS = StateKey("gearbox.efforts", str)
"""The effort of the last main request, by target key."""
STARTED_ROUTES = StateKey("gearbox.started_routes", bool)
"""The pin keys under which a main request has been sent."""
LAYOUT_VERSIONS = StateKey("gearbox.layout_versions", int)
"""The layout of translated requests, by pin key."""
PIN_KEYS = StateKey("gearbox.pin_keys", str)
"""The earlier route name under which a route's pins are stored, by route name."""
DIVERSIONS = StateKey("gearbox.diversions", str)
"""The route to which a stage diverted the session, by the name of the original route."""
STICKY_ROUTES = StateKey("gearbox.sticky_routes", str)
"""The route that last answered and so has the provider's cache, by the name of the primary route."""
