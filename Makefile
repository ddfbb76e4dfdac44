# Each target installs what it lacks on Debian and Ubuntu, and names it elsewhere.
# docs/contributing.md describes them.

GUESTS ?= arm64 5.10 6.1 6.12 7.x 7.x+preempt 7.x+lockdown 7.x+nobtf arm64+icount
ARCHES ?= amd64 arm64

.PHONY: build demo test test-kernels test-dist test-bare lint bench dist
.NOTPARALLEL:

build:
	@scripts/need build
	cargo build --release --locked

demo:
	@scripts/need build
	@scripts/demo

test:
	@scripts/need build test
	@scripts/test-host $(FILTER)

test-kernels:
	@scripts/need build guests cross debian
	@scripts/test-kernels $(GUESTS)

test-dist: dist
	@scripts/need guests
	@scripts/test-dist

test-bare:
	@scripts/need bare debian
	@scripts/test-bare demo test

lint:
	@scripts/need build lint
	@scripts/lint

bench:
	@scripts/need build bench
	@scripts/bench $(TOPICS)

dist:
	@scripts/need build cross debian dist
	@scripts/dist $(ARCHES)
