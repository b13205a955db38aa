"""The Prefect block for storage credentials. Prefect servers and workers import this module, so it stays light."""

from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from pydantic import Field


class StorageCredentials(Block):
    """Arguments for one fsspec filesystem. A spec names the block under `storage.credentials`.

    Example:
        ```python
        from prefect_tensorflow import StorageCredentials

        StorageCredentials(protocol="s3", secrets={"key": key, "secret": secret}).save("lake")
        ```
    """

    _block_type_name = "TensorFlow Storage Credentials"
    _block_type_slug = "tensorflow-storage-credentials"

    protocol: str = Field("s3", description="The scheme of the URLs that this applies to: s3, gs, az, https, ...")
    options: dict[str, Any] = Field(
        default_factory=dict, description="Arguments that are no secret, such as `endpoint_url`."
    )
    secrets: SecretDict = Field(
        default_factory=lambda: SecretDict({}), description="Secret arguments, such as `key` and `secret`."
    )

    def storage_options(self) -> dict[str, Any]:
        return {**self.options, **self.secrets.get_secret_value()}
