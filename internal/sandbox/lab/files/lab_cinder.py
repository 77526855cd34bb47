"""A cinder backend that accepts everything and stores nothing."""

from cinder.volume import driver


class Volumes(driver.VolumeDriver):
    def _nothing(self, *_args: object, **_kwargs: object) -> None:
        pass

    check_for_setup_error = create_volume = delete_volume = extend_volume = _nothing
    create_snapshot = delete_snapshot = create_volume_from_snapshot = create_cloned_volume = _nothing
    create_export = ensure_export = remove_export = terminate_connection = _nothing

    def clone_image(self, *_args: object, **_kwargs: object) -> tuple[None, bool]:
        return None, True  # "already copied", so cinder never opens a block device

    def initialize_connection(self, *_args: object, **_kwargs: object) -> dict[str, object]:
        return {"driver_volume_type": "fake", "data": {}}

    def get_volume_stats(self, *_args: object, **_kwargs: object) -> dict[str, object]:
        return {
            "volume_backend_name": "lab",
            "vendor_name": "lab",
            "driver_version": "1",
            "storage_protocol": "fake",
            "total_capacity_gb": "infinite",
            "free_capacity_gb": "infinite",
        }
