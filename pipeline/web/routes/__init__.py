"""The routes under /v1/. Each router is one tag of the OpenAPI document."""
