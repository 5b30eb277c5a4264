"""One module per outside system."""

from slidegate.privacy import stay_private

# Here, because it has to come before any of those systems is imported.
stay_private()
