"""The built-in models: each one's class, and the source files that are its alone."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    class_path: str
    """As `module:Class`, within `slidegate.models`. It is imported when the model is built."""
    sources: tuple[str, ...]
    """A change to one of these retrains this model, and no model that does not list it."""


_MINET = BuiltIn("minet:MINet", ("minet.py", "projected.py"))
_LOGISTIC = BuiltIn("logistic:Logistic", ("logistic.py",))
MODELS = {
    "m3c2": BuiltIn("m3c2.model:M3C2", ("m3c2",)),
    "multi_attention": BuiltIn("multi_attention:MultiAttention", ("multi_attention.py",)),
    "abmil": BuiltIn("abmil:ABMIL", ("abmil.py", "projected.py")),
    "clam": BuiltIn("clam:CLAM", ("clam.py", "abmil.py", "projected.py")),
    "transmil": BuiltIn("transmil:TransMIL", ("transmil.py", "projected.py")),
    "minet_max": _MINET,
    "minet_mean": _MINET,
    "logistic": _LOGISTIC,
    "constant": _LOGISTIC,
}
SHARED_SOURCES = ("batch.py", "classifier.py", "interface.py", "layers.py")
"""Every model depends on these."""
_USERS = BuiltIn("users:UsersModel", ("users.py",))


def entry_of(name: str) -> BuiltIn:
    """Any other name is that of a user's class, which one adapter runs."""
    return MODELS.get(name, _USERS)
