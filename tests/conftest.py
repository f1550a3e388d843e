"""Property tests are seeded and quick; HYPOTHESIS_PROFILE=campaign searches at random for much longer."""

import os
import signal

from hypothesis import HealthCheck, settings

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with Ctrl-C ignored

patient = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=25, derandomize=True, **patient)
settings.register_profile("campaign", max_examples=500, **patient)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
