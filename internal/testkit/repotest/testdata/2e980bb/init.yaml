# Rules for Fusebox. `fusebox check FILE` says in plain words what they will do.
# `fusebox serve` follows edits as you save them, and keeps the last good rules if one is wrong.
version: 1

# Limits refuse what is too much, with 429 and Retry-After.
limits:
  per-client:
    rate: 100/s             # also 5/min, 2/10s, 1000/h
    by: ip                  # or header.X-API-Key, cookie.session, query.user, path.id
    # dry_run: true         # report what would be refused, but let it through

# Switches give up lesser features so that the core ones keep working.
# By hand: fusebox switch off extras --for 30m --reason "big sale"
switches:
  extras:
    off_when:
      open: [app]           # while the breaker below is open
      shedding: [app]       # or the bulkhead below is refusing calls
    restore_after: 30s      # and until both have been clear for this long
    # off_during:
    #   - {from: "02:00", until: "02:30", days: [sun], zone: Europe/Berlin}

# Guards put these to work, around a route or around the calls to an upstream.
guards:
  front:
    limits: [per-client]
  extras:
    switch: extras
    limits: [per-client]
  app:
    timeout: 10s            # for each attempt, to the end of the response; raise it for long downloads
    bulkhead: {max: auto}   # finds how many calls the upstream can take at once
    retry: {attempts: 2}    # only what is safe to repeat: never a POST that was sent
    breaker:
      window: 10s
      min_calls: 20
      failure_ratio: 50%    # stop calling once this share of the window has failed
      open_for: 5s          # then let one trial through after this long
      ramp_up: 10s          # and once it has closed, bring the calls back over this long

proxy:
  listen: 127.0.0.1:8080    # ":PORT" listens on every interface
  # trusted_proxies: [10.0.0.0/8]   # behind a load balancer, so that ip is the client's
  upstreams:
    app:
      url: "http://127.0.0.1:9000"
      guard: app
      # health: /healthz    # probed while the breaker is open
  routes:
    # A feature that you can do without. Put in your own path, and its fallback response.
    - match: GET /recommendations/
      guard: extras
      priority: low         # shed first under load
      to: [app]
      fallback:
        - status: 200
          headers: {Content-Type: application/json}
          body: "[]"
    # Everything else.
    - match: /
      guard: front
      to: [app]
      fallback:
        - when: [open, full, timeout]
          headers: {Content-Type: text/plain; charset=utf-8}
          body: |
            The service is busy. Please try again in a moment.
