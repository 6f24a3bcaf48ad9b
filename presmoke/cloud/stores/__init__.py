"""One module per storage protocol, each turning its vendors' variables into an Access."""

from collections.abc import Mapping

from presmoke.cloud.stores.access import Access
from presmoke.cloud.stores.azure import azure_access
from presmoke.cloud.stores.gcs import gcs_access
from presmoke.cloud.stores.s3 import aws_access, compatible_access
from presmoke.cloud.url import StoreUrl


def access_to(url: StoreUrl, environ: Mapping[str, str]) -> Access:
    match url.scheme:
        case "s3":
            return aws_access(environ)
        case "obs" | "oss":
            return compatible_access(url, environ)
        case "gs":
            return gcs_access(environ)
        case "az":
            return azure_access(environ)
        case _:
            return Access("local")
