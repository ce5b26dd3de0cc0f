"""Running programs so that they change nothing in some `places`, and reach no server but their own.

It stops accidents, not attackers. `ladder.confined` is the way in, and tries these in turn:

    namespaces    `namespaces` and `overlay`, with `supervisor` to judge and name connections
    seccomp       `supervisor` alone, with a `copy` of the places; `landlock` and `writes` guard those
    sandbox-exec  `seatbelt` and a `copy`, on macOS

A confined process may reach any server while it holds one of the `passes`.
"""
