# Envoy on port 8080 asks Fusebox about each request under /api/, then sends it to the app on port 9000.
# Run it from this folder: envoy -c envoy.yml
#
# When Fusebox is down, requests pass unchecked (fail open).
# To fail closed with 500, set failure_mode_deny.

static_resources:
  listeners:
    - name: web
      address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # The client is the peer, whatever its own X-Forwarded-For says.
                # Behind a load balancer, set xff_num_trusted_hops.
                use_remote_address: true
                # Other spellings of a path must not slip past its route.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  # A client's baggage must not reach a guard with inherit_from: it could claim any priority.
                  request_headers_to_remove: [baggage]
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /api/, case_sensitive: false}
                          route:
                            cluster: app
                            rate_limits:
                              - actions:
                                  - generic_key: {descriptor_value: api}
                                  - remote_address: {}
                        - match: {prefix: /}
                          route: {cluster: app}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 0.020s
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: fusebox}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9000}
    - name: fusebox
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      health_checks:
        - timeout: 1s
          interval: 2s
          unhealthy_threshold: 1
          healthy_threshold: 1
          grpc_health_check: {}
      load_assignment:
        cluster_name: fusebox
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8082}
