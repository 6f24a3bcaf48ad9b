"""`pytest --npu`: xdist workers that lease cards, under keepers and the gate's `Judge`.

xdist's own session deals tests out in advance, and a worker cannot start one until it holds the
next. A retry must go to a certain card at once, so this package keeps xdist's workers and hooks,
and replaces the loops on both sides: a worker is given one test at a time.

    controller ─► session ─► dispatcher ─► worker ══ process, under a keeper ══► remote
                                 ▲            │
                                 └─ outcomes ◄┘ attempts
                                       │
                                       └─► run_log ─► the journal ─► verdict
"""
