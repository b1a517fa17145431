"""Every claim, for other projects to import."""

from probeclaims.claims.test_behaviour import *  # noqa: F403
from probeclaims.claims.test_controls import *  # noqa: F403
from probeclaims.claims.test_detector import *  # noqa: F403
from probeclaims.claims.test_layers import *  # noqa: F403
from probeclaims.claims.test_organisms import *  # noqa: F403
from probeclaims.claims.test_probes import *  # noqa: F403
from probeclaims.claims.test_ratings import *  # noqa: F403
from probeclaims.claims.test_steering import *  # noqa: F403
from probeclaims.claims.test_transfer import *  # noqa: F403
