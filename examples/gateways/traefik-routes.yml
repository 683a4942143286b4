# When Fusebox is down, clients get 500 (fail closed): forwardAuth has no other mode.
# Run Fusebox beside each Traefik, so that they come and go together.
#
# Traefik relays a rejection whole. An admitted client gets no quota headers.

http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [no-baggage, fusebox]
      service: app
  middlewares:
    # A client's baggage must not reach a guard with inherit_from: it could claim any priority.
    no-baggage:
      headers:
        customRequestHeaders: {Baggage: ""}
    fusebox:
      forwardAuth:
        address: http://127.0.0.1:8082/auth
        trustForwardHeader: false # replace a client's own X-Forwarded-* headers
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
