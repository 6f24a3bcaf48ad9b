"""One run over many hosts: each machine's Host lives in a Dask worker.

    Cluster ─► Link ─► Dask scheduler ─► RemoteHost ─► Host
               ▲                            │
               └──── replies and files ◄─ Outbox

Everything travels as `Client.run` calls, which Dask makes once and to one named worker. A stage is
never a Dask task, so Dask has nothing that it could move or repeat.
"""
