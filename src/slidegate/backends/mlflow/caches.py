"""Makes MLflow forget what a long-lived process, such as a notebook, may have outlived."""

from mlflow.tracking._model_registry.registry import ModelRegistryStoreRegistry
from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from slidegate.backends.mlflow.location import database_of

_inodes: dict[str, int | None] = {}


def forget_what_is_stale(uri: str) -> None:
    # MLflow remembers where each id's files are, but a copy of a study has the same ids.
    _artifact_repos_cache.clear()
    if (database := database_of(uri)) is None:
        return
    # Its connections would go on reading a file that has been deleted or replaced.
    inode = database.stat().st_ino if database.exists() else None
    if inode is None or inode != _inodes.get(uri):
        from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as ModelStore
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as RunStore

        for store in (RunStore, ModelStore):
            if engine := store._engine_map.get(uri):
                engine.dispose()
        TrackingStoreRegistry._get_store_with_resolved_uri.cache_clear()
        ModelRegistryStoreRegistry._get_store_with_resolved_uri.cache_clear()
    _inodes[uri] = inode
