"""The gateway: a server on loopback that stands in for the model providers, and makes each request to it a call.

`server` is its life under a script, and `upstreams` the addresses to which it forwards. `app` admits a request, and
`relay` serves or makes its call. `request` and `response` give the two payloads, and `body` reads the JSON.
"""
