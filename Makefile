VERSION      ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS    ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
TESTFLAGS    ?=
SOAK         ?= 5m
RAPID_SEED   ?= 1
CASES        ?= 5000
LINT_VERSION := v2.15.0
LINT         := $(CURDIR)/.tools/golangci-lint
CONDA        := $(CURDIR)/.tools/conda
BUILD        := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

# Debian keeps nginx, dnsmasq, MariaDB and PostgreSQL's server off a user's PATH.
export PATH := $(PATH):/usr/sbin:$(CONDA)/bin:$(lastword $(wildcard /usr/lib/postgresql/*/bin))

.PHONY: build test test-random test-deploy lint api bench soak dist clean

# need installs those of the given programs that are missing. PROGRAM:PACKAGE names a Debian package of another name.
define need
	@missing=; for each in $(1); do command -v $${each%:*} >/dev/null || missing="$$missing $${each#*:}"; done; \
	[ -n "$$missing" ] || exit 0; \
	command -v apt-get >/dev/null || { echo "make $@ needs these on PATH:$$missing. Install them$(if $(filter test,$@),; 'go test ./...' skips the tests that need them)." >&2; exit 1; }; \
	echo "make $@ needs$$missing: installing with apt-get"; \
	sudo=; [ "$$(id -u)" = 0 ] || sudo=sudo; \
	$$sudo apt-get update -qq && $$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing
endef

# Debian has no Traefik, so a missing one comes from conda-forge into .tools.
define need-traefik
	@command -v traefik >/dev/null || { \
		command -v micromamba >/dev/null || { echo "make $@ needs Traefik 3 on PATH, or micromamba to install it." >&2; exit 1; }; \
		echo "make $@ needs traefik: installing from conda-forge into $(CONDA)"; \
		micromamba create -q -y -p "$(CONDA)" -c conda-forge traefik; }
endef

build:
	$(BUILD) -o bin/ ./cmd/fusebox

# These tests mostly wait for servers, so they start first, and the others use the cores meanwhile.
WAITING := ./redisstore ./cmd/fusebox ./panel ./internal/proxy ./internal/decide ./diskstore

# Property tests draw the same cases each time. Simulations have small heaps, which GOGC keeps from being collected all the time.
test:
	$(call need,redis-server chromium-headless-shell nginx caddy curl python3 node:nodejs npm gunicorn dnsmasq:dnsmasq-base pg_ctl:postgresql mariadbd:mariadb-server-core)
	$(need-traefik)
	export PATH="$$PATH:$$(echo /usr/lib/postgresql/*/bin | tr ' ' :)" \
		GOGC=300 FUSEBOX_TEST_STRICT=1 RAPID_SEED=$(RAPID_SEED) RAPID_NOFAILFILE=true; \
	go test -p 4 -timeout 20m $(TESTFLAGS) $(WAITING) ./... && go test -C integration -p 4 -timeout 20m $(TESTFLAGS) ./...

# Runs the packages that have property tests, on CASES new cases each. A failure prints its seed.
test-random:
	$(call need,redis-server)
	RAPID_SEED=0 RAPID_CHECKS=$(CASES) RAPID_NOFAILFILE=true go test -p 2 -count 1 -timeout 2h $(TESTFLAGS) \
		$$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | grep pgregory.net/rapid | cut -d ' ' -f 1)

# The files in deploy/, against a Kubernetes API server, Prometheus and systemd-analyze. The tests get a network of their own, with only loopback.
test-deploy: export PATH := $(PATH):$(CONDA)-deploy/bin
test-deploy:
	$(call need,redis-server bwrap:bubblewrap systemd-analyze:systemd)
	@for each in kube-apiserver kubectl etcd prometheus; do command -v $$each >/dev/null || { \
		command -v micromamba >/dev/null || { echo "make $@ needs $$each on PATH, or micromamba to install it." >&2; exit 1; }; \
		echo "make $@ needs $$each: installing from conda-forge into $(CONDA)-deploy"; \
		micromamba create -q -y -p "$(CONDA)-deploy" -c conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd prometheus || exit; }; done
	go mod download
	FUSEBOX_TEST_STRICT=1 FUSEBOX_TEST_DEPLOY=1 go test -count 1 -timeout 20m -exec 'bwrap --dev-bind / / --unshare-net --die-with-parent' $(TESTFLAGS) ./internal/testkit/deploytest

lint: $(LINT)-$(LINT_VERSION).stamp
	$(LINT) run ./...
	cd bench && $(LINT) run ./...
	cd integration && $(LINT) run ./...

$(LINT)-$(LINT_VERSION).stamp:
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	touch $@

# Rewrites api.txt after a deliberate change to the exported names.
api:
	go test ./internal/testkit/repotest -run TestExportedNames -count 1 -update

# Each benchmark beside its peers, one after another: run it on a quiet machine.
bench: build
	$(call need,redis-server nginx wrk h2load:nghttp2-client)
	$(need-traefik)
	cd bench && go run ./calls
	cd bench && go run ./counts
	cd bench && go run ./hedge
	cd bench && go run ./redis
	cd bench && go run ./proxy -fusebox ../bin/fusebox
	cd bench && go run ./decide
	cd bench && go run ./overload
	cd bench && go run ./graph
	cd bench && go run ./replay -fusebox ../bin/fusebox

soak: build
	$(call need,redis-server)
	cd bench && go run ./soak -fusebox ../bin/fusebox -for $(SOAK)

dist:
	$(call need,zip)
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=fusebox-$(VERSION)-$$os-$$arch; \
		echo "building $$name"; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/ ./cmd/fusebox; \
		cp -R LICENSE README.md CHANGELOG.md docs deploy examples dist/$$name/; \
		if [ $$os = windows ]; then (cd dist && zip -qr $$name.zip $$name); else tar -C dist -czf dist/$$name.tar.gz $$name; fi; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) fusebox-* > SHA256SUMS

clean:
	rm -rf bin dist .tools
